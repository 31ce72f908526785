import pytest

from imagepipeline import UserError
from imagepipeline.spec import parse_job

ONE = {"instances": 1}


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"ps": ONE}, "all_reduce has no parameter servers"),
        ({"strategy": "parameter_server", "ps": ONE}, "needs cluster.ps.instances and cluster.worker"),
        ({"strategy": "parameter_server", "worker": ONE}, "needs cluster.ps.instances and cluster.worker"),
        ({"spares": 1, "worker": ONE}, "not with all_reduce"),
        ({"strategy": "sync_parameter_server", "spares": 1, "ps": ONE, "worker": ONE}, "leaves none"),
    ],
)
def test_roles_that_do_not_fit_the_strategy_are_refused(cluster, message):
    with pytest.raises(UserError, match=message):
        parse_job({"name": "m", "source": {"folder": "."}, "cluster": cluster})
