"""`gpupca transform --outliers`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.cli.support import X, contents, read_table, write_table

pytest.importorskip("scipy")


@pytest.mark.parametrize("memory", [[], ["--memory", "20kB"]])
def test_every_new_row_gets_its_distances_and_a_flag(run, memory):
    rows = np.random.default_rng(1).normal(size=(500, 3)) * [100, 2, 1]
    rows[7, 2] = 50
    np.save("new.npy", rows)
    out, _ = run("transform m.npz new.npy --outliers o.csv -o s.npy --alpha 0.05", *memory)
    model = gpupca.load("m.npz")
    expected = model.outliers(rows, 0.05)
    header, *lines = read_table("o.csv")
    assert header == ["T-squared", "Q", "flagged"]
    assert_allclose(np.array(lines, float).T, [expected.t_squared, expected.q, expected.flagged])
    assert expected.flagged[7]
    assert f"Flagged: {expected.flagged.sum()} of 500 rows" in out
    assert f"Q over {expected.q_limit:.4g}" in out
    assert_allclose(np.load("s.npy"), model.transform(rows))


def test_labels_are_kept_and_rows_with_gaps_are_judged(run):
    write_table()
    run("fit t.csv -k 1 --missing mean -o t.npz")
    with open("new.csv", "w") as file:
        file.write('name,d,a,"b, c"\n=1+1,0.5,10,\nempty,,,\nwild,0.1,3,900\n')
    out, _ = run("transform t.npz new.csv --outliers o.csv")
    _, *lines = read_table("o.csv")
    assert [(line[0], line[-1]) for line in lines] == [
        ("'=1+1", "0.0"),
        ("empty", "nan"),
        ("wild", "1.0"),
    ]
    assert "lack of values: 1" in out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("m.npz x.npy", "nothing to write"),
        ("m.npz x.npy --outliers x.npy", "x.npy"),
        ("m.npz x.npy --outliers o.png", "End its name"),
        ("m.npz x.npy --outliers o.csv -o ./o.csv", "same file"),
        ("m.npz x.npy --outliers o.csv -o s.csv --alpha 5", "between 0 and 1"),
        ("few.npz x.npy --outliers o.csv -o s.csv", "control limits"),
        ("each.npz x.npy --outliers o.csv", "many groups"),
    ],
)
def test_bad_input_writes_nothing(run, words, message):
    gpupca.fit(X[:3], 2).save("few.npz")
    gpupca.fit_each(X.reshape(2, 20, 3)).save("each.npz")
    before = contents()
    assert message in run(f"transform {words}", status=1)[1]
    assert contents() == before
