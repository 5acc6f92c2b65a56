"""One pass over a batch's steps, where NumPy would take a dozen calls that each cost more than a small batch's loop."""

from streamboost.kernels.jit import kernel
from streamboost.kernels.layout import HOLD, LEARN, RELEASE, REPORT, Array


@kernel
def survey_steps(steps: Array) -> tuple[int, int, int, int]:
    """The least row, and how many rows, slots and classes the steps need. A negative slot or label gives -1."""
    first_row, n_rows, n_slots, least, greatest = 2**62, 0, 0, 0.0, 0.0
    for at in range(len(steps)):
        step = steps[at]
        if step.action != RELEASE:
            first_row = step.row if step.row < first_row else first_row
            n_rows = step.row + 1 if step.row >= n_rows else n_rows
        if step.action >= HOLD and n_slots >= 0 and not 0 <= step.slot < n_slots:
            n_slots = step.slot + 1 if step.slot >= 0 else -1
        if step.action == LEARN or step.action == RELEASE:
            least = least if step.label >= 0 else -1.0
            greatest = step.label if greatest < step.label else greatest
    n_classes = -1 if least or greatest > 2**31 else int(greatest) + 1
    return first_row if first_row < n_rows else n_rows, n_rows, n_slots, n_classes


@kernel
def recode_labels(steps: Array, codes: Array) -> tuple[int, int]:
    """Give classes their `codes`, if there are any, and 0 to steps that learn nothing. Counts releases and reports."""
    n_releases = n_reports = 0
    for at in range(len(steps)):
        step = steps[at]
        is_report = step.action == RELEASE and step.weight == REPORT
        if is_report or (step.action != LEARN and step.action != RELEASE):
            step.label = 0.0
        elif len(codes):
            step.label = codes[int(step.label)]
        n_releases, n_reports = n_releases + (step.action == RELEASE), n_reports + is_report
    return n_releases, n_reports
