import random
from functools import cache
from itertools import islice

from hypothesis import strategies as st

from stream_nb import TextClassifier

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "good", "awful", "not", "no"]

plain_texts = st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join)
rich_texts = st.lists(
    st.sampled_from([*WORDS, "!", ":)", "@fox", "http://a.example/x", "好吃", "é", "isn't", "😀"]),
    max_size=10,
).map(" ".join)
labels = st.sampled_from(["a", "b", "c"])
presets = st.sampled_from(["default", "textbook"])


def corpora(texts=rich_texts, min_size=1):
    return st.lists(st.tuples(texts, labels), min_size=min_size, max_size=20)


def trained(pairs, preset="default", /, **settings):
    clf = TextClassifier(preset, **settings)
    clf.learn_many([text for text, _ in pairs], [label for _, label in pairs])
    return clf


def cells_of(model):
    """Return every count that is not zero, by the feature's key and then by class."""
    overview, (keys, sizes, columns, amounts), *_ = model.stored()
    classes = [overview.classes[column][0] for column in columns.tolist()]
    cells = zip(classes, amounts.tolist(), strict=True)
    features = zip(keys.tolist(), sizes.tolist(), strict=True)
    return {key: dict(islice(cells, size)) for key, size in features}


def counts_of(clf):
    """Everything counted, in a form that does not depend on the table's layout."""
    counts, columns = clf.model._arrays.counts, clf.model._arrays.scoring.classes["column"]
    cells = cells_of(clf.model)
    return clf.class_counts, cells, counts.totals[:, columns].tolist(), counts.vocabulary.tolist()


def noisy_stream(size, seed=0, classes="abc"):
    """Words lean towards their class, but so weakly that a fifth or so cannot be got right."""
    chance = random.Random(seed)
    pairs = []
    for label in chance.choices(classes, [3, 2, 1][: len(classes)], k=size):
        sources = [label if chance.random() < 0.4 else chance.choice(classes) for _ in range(8)]
        words = [f"{source}{int(600 * chance.random() ** 2)}" for source in sources]
        pairs.append((" ".join(map(_disguised, words)), label))
    return pairs


@cache
def _disguised(word):
    """Hides the class from character grams."""
    return format(random.Random(word).getrandbits(24), "x")


def accuracy(clf, pairs):
    answers = clf.predict_many([text for text, _ in pairs])
    return sum(a == label for a, (_, label) in zip(answers, pairs, strict=True)) / len(pairs)


def intents(size, classes, seed=0):
    """Each class has a few words of its own, and shares the rest with its neighbours or all."""
    chance, pairs = random.Random(seed), []
    for label in chance.choices(range(classes), k=size):
        own = [f"{label}x{chance.randrange(30)}" for _ in range(chance.randrange(2))]
        near = [f"{label + chance.randrange(4)}y{chance.randrange(4)}" for _ in range(2)]
        common = [f"z{chance.randrange(40)}" for _ in range(4)]
        pairs.append((" ".join(chance.sample(own + near + common, 6)), label))
    return pairs


def noisy(size, seed=0, flipped=0.0):
    """Texts of three classes whose words overlap, with a share of the labels drawn at random."""
    chance, pairs = random.Random(seed), []
    for label in chance.choices("abc", k=size):
        weights = [1 + 1.5 * ("abc"[n % 3] == label) for n in range(60)]
        words = chance.choices([f"w{n}" for n in range(60)], weights, k=chance.randint(4, 16))
        pairs.append(
            (" ".join(words), chance.choice("abc") if chance.random() < flipped else label)
        )
    return pairs
