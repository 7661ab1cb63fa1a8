"""Converters of the text vectorizers, FeatureHasher and DictVectorizer."""

# The documents contain Greek and Cyrillic letters on purpose.
# ruff: noqa: RUF001

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from conversion import assert_converts, run_on_onnxruntime, run_on_veronnx
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from support import select_cases

import veronnx
from veronnx import _native
from veronnx.convert.steps.text.token_pattern import translate_token_pattern

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TRAINING_DOCUMENTS = [
    "The red fox and the blue bird, a red red barn",
    "Café crème, naïve cafe\u0301 façade ﬁne™ Straße",
    "οδος σοφος ΟΔΟΣ οδοσ Σ ΑΣ'Α ΑΣ'Σ' İstanbul",
    "быстрая лиса 快速 狐狸 한국어 हिन्दी ٣٤ 𐐀𐐁",
    "don't re-use\ttabs\n\nor  spaces\u00a0x_1 3.14 #tag!",
    "red fox,blue,red,fox blue",
]
UNSEEN_DOCUMENTS = [
    *(document.upper() for document in TRAINING_DOCUMENTS),
    *TRAINING_DOCUMENTS,
    "",
    " ",
    "?! ...",
    "\u0301",
    "fox and and blue; red 42 fox; red unknown fox; the",
    "  ΣΟΦΟΣ. ʰΣ ΑΣʰ ΣΑΣ ΣF\x1c 😀 a ",
]


def to_array(documents):
    return np.array(documents, dtype=object)


def mark_full(parameter):
    return pytest.param(parameter, marks=pytest.mark.full)


VECTORIZERS = select_cases(
    [
        TfidfVectorizer(stop_words="english", ngram_range=(1, 2), sublinear_tf=True),
        CountVectorizer(lowercase=False, analyzer="char_wb", ngram_range=(4, 5)),
        CountVectorizer(
            lowercase=False, token_pattern=r"\b[a-z]{3,}\b", stop_words=["and"], ngram_range=(2, 2)
        ),
        CountVectorizer(
            lowercase=False, stop_words=["the"], vocabulary=["fox", "the", "", "a", "red fox"]
        ),
        HashingVectorizer(lowercase=False, n_features=8, stop_words=["and"], ngram_range=(1, 2)),
    ],
    full=[
        TfidfVectorizer(),
        TfidfVectorizer(lowercase=False, norm="l1", binary=True, max_features=9, dtype=np.float32),
        TfidfVectorizer(lowercase=False, norm=None, use_idf=False, strip_accents="ascii"),
        CountVectorizer(analyzer="char", ngram_range=(1, 3)),
        CountVectorizer(lowercase=False, analyzer="char_wb", ngram_range=(1, 2)),
        CountVectorizer(lowercase=False, token_pattern=r"[^,]+", ngram_range=(1, 2)),
        CountVectorizer(lowercase=False, token_pattern=r"\w+(?:['-]\w+)*|[#!]"),
        HashingVectorizer(
            lowercase=False, n_features=99, analyzer="char_wb", ngram_range=(4, 4), binary=True
        ),
        TfidfVectorizer(strip_accents="unicode"),
        TfidfVectorizer(strip_accents="ascii", analyzer="char_wb", ngram_range=(2, 5)),
        TfidfVectorizer(sublinear_tf=True, smooth_idf=False, dtype=np.float32),
        CountVectorizer(tokenizer=str.split, ngram_range=(2, 3), dtype=np.int32),
        CountVectorizer(analyzer="char_wb", vocabulary=["d  f", "  ", " a ", "d f", " "]),
        HashingVectorizer(n_features=16, stop_words="english", alternate_sign=False),
        HashingVectorizer(n_features=16, analyzer="char", ngram_range=(2, 3), norm=None),
    ],
)


@pytest.mark.parametrize("vectorizer", VECTORIZERS, ids=lambda step: "".join(repr(step).split()))
def test_vectorizer_on_unseen_documents_matches(vectorizer):
    vectorizer = clone(vectorizer).fit(TRAINING_DOCUMENTS)

    assert_converts(vectorizer, TRAINING_DOCUMENTS, to_array(UNSEEN_DOCUMENTS), tolerance=1e-6)


@pytest.mark.parametrize(
    "vectorizer",
    [
        CountVectorizer(lowercase=False, stop_words=["and"], ngram_range=(1, 2)),
        mark_full(HashingVectorizer(n_features=8, ngram_range=(1, 2))),
        mark_full(CountVectorizer(analyzer="char_wb", strip_accents="ascii", ngram_range=(2, 2))),
    ],
    ids=["count", "hashing", "characters"],
)
def test_batch_without_tokens_has_rows_of_zeros(vectorizer):
    vectorizer = clone(vectorizer).fit(TRAINING_DOCUMENTS)
    model = veronnx.to_onnx(vectorizer, TRAINING_DOCUMENTS)
    width = vectorizer.transform([""]).shape[1]

    for run_model in (run_on_veronnx, run_on_onnxruntime):
        for documents in ([], ["", " "]):
            (features,) = run_model(model, [to_array(documents)])
            np.testing.assert_array_equal(features, np.zeros((len(documents), width)))


def test_float32_features_have_the_bits_of_scikit_learn():
    vectorizer = TfidfVectorizer(lowercase=False, dtype=np.float32).fit(TRAINING_DOCUMENTS)
    model = veronnx.to_onnx(vectorizer, TRAINING_DOCUMENTS)
    expected = vectorizer.transform(UNSEEN_DOCUMENTS).toarray()

    for run_model in (run_on_veronnx, run_on_onnxruntime):
        np.testing.assert_array_equal(run_model(model, [to_array(UNSEEN_DOCUMENTS)])[0], expected)


@pytest.mark.full
def test_lowercase_of_random_documents_matches():
    rng = np.random.default_rng(0)
    characters = list("ΣΣσςΑaFİÉǅʰ'\u0301 \n1𐐀")
    documents = ["".join(rng.choice(characters, size=7)) for _ in range(2000)]
    vectorizer = CountVectorizer(analyzer="char", ngram_range=(1, 2)).fit(documents)

    assert_converts(vectorizer, documents[:2], to_array(documents))


@pytest.mark.parametrize(
    "pipeline",
    [
        mark_full(make_pipeline(TfidfVectorizer(), LogisticRegression())),
        mark_full(make_pipeline(TfidfVectorizer(lowercase=False, dtype=np.float32), Ridge())),
        make_pipeline(
            CountVectorizer(lowercase=False), TfidfTransformer(sublinear_tf=True), MultinomialNB()
        ),
    ],
    ids=["logistic", "ridge", "naive_bayes"],
)
def test_text_pipeline_on_unseen_documents_matches(pipeline):
    pipeline = clone(pipeline).fit(TRAINING_DOCUMENTS, [0, 1, 2, 0, 1, 0])

    assert_converts(pipeline, TRAINING_DOCUMENTS, to_array(UNSEEN_DOCUMENTS))


@pytest.mark.parametrize(
    "vectorizer",
    [
        TfidfVectorizer(stop_words=["and"], ngram_range=(1, 2), sublinear_tf=True),
        mark_full(TfidfVectorizer(dtype=np.float32)),
        mark_full(TfidfVectorizer(norm="l1")),
        mark_full(CountVectorizer()),
    ],
    ids=["stop_words", "float32", "l1", "counts"],
)
def test_vectorizer_with_linear_model_runs_as_one_fused_node(vectorizer, tmp_path, capfd):
    pipeline = make_pipeline(clone(vectorizer), Ridge()).fit(TRAINING_DOCUMENTS, range(6))
    model_path = tmp_path / "model.onnx"
    model_path.write_bytes(veronnx.to_onnx(pipeline, TRAINING_DOCUMENTS).SerializeToString())

    assert (
        _native.main(
            ["veronnx", "profile", str(model_path), "--rows", "1", "--time", "0.001", "--json"]
        )
        == 0
    )

    op_types = set(re.findall(r'"op_type": ?"(\w+)"', capfd.readouterr().out))
    assert op_types - {"Reshape"} == {"Documents"}


@pytest.mark.parametrize("container", [mark_full(pd.DataFrame), to_array])
def test_text_column_keeps_spellings_of_missing_values(container):
    rows = container([["x", "banana"], ["x", ""], ["x", "NA"], ["x", "null"]])
    transformer = make_column_transformer((CountVectorizer(lowercase=False, analyzer="char"), 1))

    assert_converts(transformer.fit(rows), rows[:1], rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tfidf_transformer_on_fractional_frequencies_matches(dtype):
    rows = np.array([[0, 0.1, 3], [0, 0, 0], [1, 0.5, 0]], dtype)

    assert_converts(TfidfTransformer(sublinear_tf=True).fit(rows), rows, 2 * rows)


def test_feature_hasher_on_string_matrix_matches():
    rows = to_array([["red", "fox"], ["", "é"], ["red", "red"]])

    assert_converts(FeatureHasher(8, input_type="string"), rows[:1], rows)


@pytest.mark.parametrize("keys", [["a", "b", "c"], [7, 3, 5]], ids=["strings", "integers"])
def test_dict_vectorizer_with_unseen_key_matches(keys):
    # onnxruntime's Python package cannot pass a dict of float64.
    values = np.float32([0.1, 2, -1])
    rows = [{keys[0]: values[0]}, {keys[1]: values[1], keys[0]: values[2]}]

    assert_converts(DictVectorizer().fit(rows), rows, [dict(zip(keys, values, strict=True))])


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?u)\b\w\w+\b",
        r"\b(\w{3,})\b",
        r"\b[^\d\W]{1,2}\b",
        r"(?i)[a-z]+",
        r"\b\w\w+\b|[-']",
        r"\b\w+(?:'\w+)?\b",
        r"\w+|\S",
        r"\w*\d\w*",
    ],
)
def test_translated_token_pattern_finds_the_same_tokens(pattern):
    translation = translate_token_pattern(pattern)
    documents = map("".join, itertools.product("aÉ1' ", repeat=5))
    text = "\n".join(documents)

    tokens = [
        token
        for token in re.findall(translation.pattern, text)
        if len(token) >= translation.min_length
        and re.fullmatch(translation.filter_pattern or ".+", token)
    ]

    assert tokens == re.findall(pattern, text)


class StemmingVectorizer(CountVectorizer):
    def build_tokenizer(self):
        return lambda document: [word[:3] for word in document.split()]


@pytest.mark.parametrize(
    ("vectorizer", "message"),
    [
        (CountVectorizer(analyzer=list), "callable analyzer=list"),
        (CountVectorizer(tokenizer=list), "callable tokenizer=list"),
        (CountVectorizer(preprocessor=str.title), "callable preprocessor=title"),
        (CountVectorizer(strip_accents=str.strip), "callable strip_accents=strip"),
        (StemmingVectorizer(), "override of build_tokenizer"),
        (CountVectorizer(token_pattern=r"[a-z]+|\w+"), "may not be the longest"),
        (CountVectorizer(token_pattern=r"\w+?"), "may not be the longest"),
        (CountVectorizer(token_pattern=r"\b[\w']+\b"), "only for ASCII"),
        (CountVectorizer(token_pattern=r"\w+(?= )"), "an assertion"),
        (CountVectorizer(token_pattern=r"#(\w+)"), "capturing group"),
        (CountVectorizer(token_pattern=r"\w*"), "matches the empty string"),
        (HashingVectorizer(lowercase=False), "n_features=1048576 is too large"),
    ],
)
def test_unsupported_setting_raises_error_that_names_it(vectorizer, message):
    vectorizer = clone(vectorizer).fit(TRAINING_DOCUMENTS)

    with pytest.raises(veronnx.UnsupportedModel, match=message):
        veronnx.to_onnx(vectorizer, TRAINING_DOCUMENTS)
