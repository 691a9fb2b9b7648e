import pytest
from report.pages import line_study, run


@pytest.fixture(scope="session")
def fitted_line(tmp_path_factory):
    study = line_study(sensitivity={"runs": 24}, fit={}, validation={"splits": 4})
    return run(study, tmp_path_factory.mktemp("line"))
