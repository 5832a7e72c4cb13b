"""The part of the params suite in which files travel."""

import functools
from collections.abc import Iterator, Sequence

from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.text import listed
from crossrig.diagnosis.pipeline import Diagnosis
from crossrig.diagnosis.saved_bytes import BAD_FILE
from crossrig.suites.params import steered_files
from crossrig.suites.params.exchange import comparing
from crossrig.suites.params.exchange.damage import damaged_cases
from crossrig.suites.params.exchange.exchanging import Exchange, cells_by_trust
from crossrig.suites.params.exchange.expectations import HOST
from crossrig.suites.params.exchange.investigator import ExchangeInvestigator
from crossrig.suites.params.exchange.judging import Judging
from crossrig.suites.params.exchange.matrix import Matrix
from crossrig.suites.params.exchange.pairs import Pair, pairs_in
from crossrig.suites.params.exchange.survey import samples_for
from crossrig.suites.params.loading import case_id, load_case
from crossrig.suites.params.support import FormatProbe

_STEPS = "exchange", "damaged", "steered"
"""In a case's id, one of these follows the format's name."""


def run(context: SuiteContext) -> Iterator[Outcome]:
    for pair in pairs_in(context.job, context.lib):
        if not any(context.may_run(case_id(f"{pair.label}-{step}")) for step in _STEPS):
            continue
        key = pair.label, pair.saver_name, pair.loader_name, pair.stays_in_order and pair.order
        ((exchange, matrices),) = context.batch(key, functools.partial(_exchange, context, pair))
        if silent := [name for name in exchange.silent if name != context.cell.name]:
            context.note(
                f"loaded no params saved by {listed(silent)}, where the subject did not run"
            )
        if pair.is_public:
            matrices = _loaded_from_host(context, exchange.pair, matrices)
        judging = Judging(context, exchange)
        yield from judging.run(matrices)
        if judging.failures:
            yield from Diagnosis(ExchangeInvestigator(judging)).outcomes(judging.failures)
        if not pair.is_public:
            _report(judging, matrices)
            yield from _damage(judging, matrices)
            layout, faulty = pair.bound(judging.loader), bool(judging.failures)
            kinds = exchange.terms.ranks
            yield from steered_files.run(context, layout, pair.steered_prefix, kinds, faulty=faulty)


def _exchange(context: SuiteContext, pair: Pair) -> list[tuple[Exchange, list[Matrix]]]:
    exchange = Exchange(pair, cells_by_trust(context, pair))
    exchange.find_terms(context)
    samples = samples_for(exchange.pair, exchange.terms)
    return [(exchange, exchange.save_everywhere(context, samples))]


def _loaded_from_host(
    context: SuiteContext, pair: Pair, matrices: Sequence[Matrix]
) -> list[Matrix]:
    """Leaves out the samples for which the loader's own part has a failure, or finds a limit."""
    layout, order = pair.bound(pair.loader_name), context.cell.target.byteorder
    probe = FormatProbe(context.job, context.lib)
    saved = [matrix for matrix in matrices if matrix.files]
    verdicts = probe.passes_each([load_case(layout, order, matrix.sample) for matrix in saved])
    return [matrix for matrix, passes in zip(saved, verdicts, strict=True) if passes]


def _report(judging: Judging, matrices: Sequence[Matrix]) -> None:
    exchange, note = judging.exchange, judging.context.note
    pair, name = exchange.pair, judging.name
    if not exchange.terms.ranks:
        return
    note(f"the format {pair.label} takes {exchange.terms.describe()}")
    if pair.has_plugin and not any(HOST in matrix.judges for matrix in matrices):
        judging.context.untested(f"the plugin for {pair.format} loaded no file that was saved")
    if judging.failures:
        return
    targets = {cell.name: cell.target for cell in exchange.cells}
    for matrix in (matrix for matrix in matrices if matrix.sample.category == "ranks"):
        own, good = matrix.file_of(name), matrix.reference
        if not (own and good):
            continue
        difference = comparing.unwritten(own, matrix)
        if not difference and own is not good:
            again = judging.saved_again.get(matrix)
            difference = comparing.compare_files(matrix, own, good, targets, again)
        if difference:
            why = "" if difference.cause == BAD_FILE else f" ({difference.cause.title})"
            note(f"{pair.label} files load, but look at their bytes{why}. {difference.text}")
            return


def _damage(judging: Judging, matrices: Sequence[Matrix]) -> Iterator[Outcome]:
    loaded = []
    for matrix in matrices:
        files = [file for file in matrix.files if judging.name in file.loaded_by]
        loaded += [(matrix.sample, file.data) for file in files[:1]]
    cases = damaged_cases(judging.pair, judging.loader, loaded)
    for outcome in judging.context.run_cases(cases):
        # Any answer is right, so nothing is left untested when one is declined.
        yield outcome._replace(status="passed") if outcome.status == "unsupported" else outcome
