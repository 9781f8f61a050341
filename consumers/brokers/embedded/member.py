from consumers.brokers.embedded.broker import EmbeddedMember as EmbeddedMember
