"""What a consumer says when retention has deleted records before it could read them."""

import logging

from consumers.brokers.base import Partition

log = logging.getLogger(__name__)


def warn_if_overtaken(partition: Partition, wanted: int, first_held: int) -> None:
    if first_held > wanted:
        log.warning(
            "up to %d records in %s:%d were deleted before they were read; resuming at offset %d",
            first_held - wanted,
            *partition,
            first_held,
        )
