"""The peers, set up as their own documentation suggests for short texts."""

import re

import fasttext
import vowpalwabbit
from river import feature_extraction, naive_bayes
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import MultinomialNB

_TOKEN = re.compile(r"[\u3400-\u9fff]|[@#]?[^\W\u3400-\u9fff]+(?:'\w+)?|[^\w\s|:]")
_HAN = re.compile(r"[\u3400-\u9fff]")
_LINK = re.compile(r"https?://\S+")


def tokens(text):
    """For peers that only split on spaces."""
    return " ".join(_TOKEN.findall(_LINK.sub("http", text.lower())))


def fasttext_line(text):
    """The least that fastText needs: one line in lower case, with Chinese in characters."""
    return " ".join(_HAN.sub(r" \g<0> ", text.lower()).split())


def river_model():
    return feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()


def vowpal_wabbit(classes, options=""):
    return vowpalwabbit.Workspace(
        f"--oaa {classes} --probabilities --loss_function logistic -b 22 --ngram 2 -l 1 --quiet "
        + options
    )


def fasttext_model(path):
    return fasttext.train_supervised(str(path), wordNgrams=2, dim=10, epoch=1, thread=1, verbose=0)


class HashedNB:
    def __init__(self):
        self.words = HashingVectorizer(alternate_sign=False, norm=None)
        self.model = MultinomialNB()

    def learn_many(self, texts, labels):
        self.model.partial_fit(self.words.transform(texts), labels, sorted(set(labels)))
        return self

    def predict_proba_many(self, texts):
        return self.model.predict_proba(self.words.transform(texts))
