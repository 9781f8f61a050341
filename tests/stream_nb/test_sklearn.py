import pickle
import subprocess
import sys

import numpy as np
import pandas
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from stream_nb.sklearn import TextNB
from tests.stream_nb.support import noisy_stream, trained

PAIRS = noisy_stream(900)
TEXTS, LABELS = map(list, zip(*PAIRS, strict=True))


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimators_unfitted",
    ],
)
def test_the_estimator_checks_that_need_no_numbers(check):
    getattr(estimator_checks, check)("TextNB", TextNB())


@pytest.mark.filterwarnings("ignore:Can't test estimator")
def test_scikit_learn_knows_that_its_other_checks_are_for_numbers():
    assert {found["status"] for found in estimator_checks.check_estimator(TextNB())} == {"passed"}


@pytest.mark.parametrize("column", [list, np.array, pandas.Series])
def test_cross_validation_pipelines_and_calibration(column):
    X, y = column(TEXTS), column(LABELS)
    lowered = make_pipeline(FunctionTransformer(lambda X: [x.lower() for x in X]), TextNB())
    for model in TextNB(), lowered, CalibratedClassifierCV(TextNB(), cv=2):
        assert (
            cross_val_score(model, X, y, cv=2, scoring="roc_auc_ovr", error_score="raise").mean()
            > 0.6
        )


def test_a_grid_search_in_two_processes_sets_real_parameters():
    frame = pandas.DataFrame({"id": list(map(str, range(900))), "body": TEXTS})
    grid = {"on": ["id", "body"], "alpha": [0.5]}
    search = GridSearchCV(TextNB(), grid, cv=2, n_jobs=2, error_score="raise").fit(frame, LABELS)
    assert search.best_params_["on"] == "body"
    assert search.best_estimator_.classifier_.alpha == 0.5


def test_every_parameter_reaches_the_classifier():
    defaults = trained([])
    given = {name: getattr(defaults, name) for name in TextNB().get_params()} | {"lexicon": True}
    assert TextNB(**given).fit(["a"], ["x"]).classifier_.settings == defaults.settings


def test_partial_fits_add_up_and_fit_starts_again():
    model = TextNB().partial_fit(TEXTS[:400], LABELS[:400], classes=["c", "b", "a", "_unseen"])
    table = model.partial_fit(TEXTS[400:], LABELS[400:]).predict_proba(TEXTS[:9])
    assert model.classes_.tolist() == ["_unseen", "a", "b", "c"] and not table[:, 0].any()
    assert table[:, 1:] == pytest.approx(trained(PAIRS).predict_proba_many(TEXTS[:9]))
    assert (pickle.loads(pickle.dumps(model)).predict_proba(TEXTS[:9]) == table).all()
    assert model.fit(["a", "b"], ["x", "y"]).classes_.tolist() == ["x", "y"]
    with pytest.raises(NotFittedError):
        clone(model).predict(["a"])


@pytest.mark.parametrize("labels", [[10, 2], [1.0, 0.0], [True, False], ["b", "B"]])
def test_labels_keep_their_type_and_order(labels):
    model = TextNB().fit(np.array([["ant"], ["bee"]]), labels)
    assert model.classes_.tolist() == sorted(labels)
    assert repr(model.predict(["ant", "bee"]).tolist()) == repr(labels)


@pytest.mark.parametrize(
    ("X", "y"),
    [([], []), (["a", "b"], [0.5, 1.5]), (["a"], ["x", "y"]), (["a", None], [0, 1]), (["a"], None)],
)
def test_unfit_input_is_a_value_error_and_leaves_it_unfitted(X, y):
    model = TextNB()
    with pytest.raises(ValueError):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(["a"])


def test_the_classifier_alone_imports_nothing_optional():
    program = "import sys; from stream_nb import TextClassifier as T; T(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"sklearn", "onnxruntime", "tokenizers", "huggingface_hub"}.isdisjoint(loaded)
