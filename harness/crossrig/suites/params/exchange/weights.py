"""Sends the tensors of `--params` through a saver and a loader of the subject's own format.

Weights are large, so they go a batch at a time, and only between each cell and the most trusted
one: each saves them, and each loads the other's file if that differs.
"""

from collections.abc import Iterator

from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.errors import FormatError
from crossrig.core.text import listed
from crossrig.diagnosis.pipeline import Diagnosis
from crossrig.params.base import ParamFile
from crossrig.params.tensor import quoted
from crossrig.suites.params import pieces
from crossrig.suites.params.exchange.exchanging import Exchange, cells_by_trust
from crossrig.suites.params.exchange.investigator import ExchangeInvestigator
from crossrig.suites.params.exchange.judging import Judging
from crossrig.suites.params.exchange.pairs import Pair, pairs_in
from crossrig.suites.params.exchange.survey import padded
from crossrig.suites.params.samples import ParamsSample

_BATCH_BYTES = 16 << 20


def pairs_for(context: SuiteContext) -> list[Pair]:
    lib = context.lib
    return [
        pair
        for pair in pairs_in(context.job, lib)
        if not pair.is_public and pair.saver(lib) and (pair.loader(lib) or pair.has_plugin)
    ]


def _sample(exchange: Exchange, path: str, part: pieces.TensorPiece) -> ParamsSample | None:
    """None if the pair does not take it. A rank that it lacks becomes a row of one that it has."""
    try:
        array = part.read().array()
    except FormatError:  # The type cannot be dequantised.
        return None
    kind, terms = array.dtype.name, exchange.terms
    if part.tensor.packed or not (ranks := terms.ranks.get(kind)):
        return None
    if array.ndim not in ranks and (rank := next(filter(None, ranks), 0)):
        array = array.reshape((1,) * (rank - 1) + (array.size,))
    label = part.tensor.name + (f"@{part.start}" if part.start else "")
    name = part.tensor.name if exchange.pair.named else "w"
    sample = padded(ParamsSample(label, path, {name: array}, kind), terms.least)
    return sample if exchange.pair.holds(sample) else None


def run(
    context: SuiteContext, pair: Pair, path: str, file: ParamFile, *, alone: bool
) -> Iterator[Outcome]:
    """`alone` says that no other loader gets the file."""
    cells = cells_by_trust(context, pair)
    exchange = Exchange(pair, list(dict.fromkeys([cells[0], context.cell])))
    exchange.find_terms(context)
    unchecked: dict[str, str] = {}
    for number, parts in enumerate(pieces.split(file.tensors, _BATCH_BYTES)):
        samples = [_sample(exchange, path, part) for part in parts]
        matrices = exchange.save_everywhere(context, filter(None, samples), number)
        judging = Judging(context, exchange)
        yield from judging.run(matrices)
        if judging.failures:
            yield from Diagnosis(ExchangeInvestigator(judging)).outcomes(judging.failures)
        judged = [*judging.passed, *(failed.case for failed in judging.failures)]
        labels = {judging.origins[case.id].matrix.sample.label for case in judged}
        for part, sample in zip(parts, samples, strict=True):
            if sample is None or sample.label not in labels:
                unchecked[part.tensor.name] = part.tensor.declared.type_name
    _report(context, pair, path, file, unchecked, alone)


def _report(
    context: SuiteContext,
    pair: Pair,
    path: str,
    file: ParamFile,
    unchecked: dict[str, str],
    alone: bool,
) -> None:
    if len(unchecked) < len(file.tensors):
        dequantised = ", dequantised," * any(tensor.quant for tensor in file.tensors)
        context.note(f"the tensors of {path} were{dequantised} saved and loaded as {pair.label}")
    if not unchecked:
        return
    text = (
        f"{path}: the format {pair.label} does not take {len(unchecked):,} of "
        f"{len(file.tensors):,} tensors ({listed(sorted(set(unchecked.values())))}), "
        f"such as {quoted(next(iter(unchecked)))}"
    )
    if alone and len(unchecked) == len(file.tensors):
        context.incomplete(text)
    else:
        context.untested(text)
