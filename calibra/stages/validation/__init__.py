"""The validation stage: how well a fit predicts measurements that it has not seen."""

from calibra.stages.validation.stage import budget, run

__all__ = ["budget", "run"]
