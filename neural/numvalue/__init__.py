"""NumValue: a marker beside each number, whose embedding carries the number's value."""

from fstlm.neural.numvalue.grading import grade
from fstlm.neural.numvalue.markers import insert_markers, remove_markers
from fstlm.neural.numvalue.model import NumValue
from fstlm.neural.numvalue.tasks import Tasks

__all__ = ["NumValue", "Tasks", "grade", "insert_markers", "remove_markers"]
