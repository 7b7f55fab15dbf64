"""`map` over batches of a log, for enrolling. A batch is a task like any other."""

from nearveil.cluster.tasks import mapping

__all__ = ["mapping"]
