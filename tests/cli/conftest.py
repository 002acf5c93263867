import numpy as np
import pytest

import gpupca
from gpupca.cli import main
from tests.cli.support import X


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    gpupca.fit(X, 2).save("m.npz")


@pytest.fixture
def run(capsys):
    def run(command, *more, status=0):
        returned = main([*command.split(), *more])
        out, err = capsys.readouterr()
        assert returned == status, err
        return out, err

    return run
