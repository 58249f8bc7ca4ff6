"""The audit on labelled sets: how far channel is from the true posterior, and how accurate each method is."""

import bothways
from benchmarks.harness import Table, load_sets

_METHODS = {"direct": "direct", "channel": "channel", "true_posterior": "posterior"}  # with their names in `classify`


def run_methods(options):
    lm = bothways.load(options.model)
    audits = {
        dataset.name: bothways.audit(lm, dataset.texts, dataset.labels, truth=dataset.y_true, evidence=options.evidence)
        for dataset in load_sets(options)
    }
    columns = {
        "Set": "{}",
        "Interaction, nats": "{0.value:.2f} ({0.low:.2f} to {0.high:.2f})",
        "Channel differs from posterior": "{0.value:.0%} ({0.low:.0%} to {0.high:.0%})",
        "Changed by the interaction": "{0.value:.0%}",
        "Effective sample size": "{0[0]:.0f} to {0[1]:.0f}",
    }
    table = Table(f"The derivation, with {options.model} and evidence from the {options.evidence}", columns)
    for name, audit in audits.items():
        sizes = audit.evidence.effective_sample_sizes
        statistics = audit.interaction, audit.channel_differs_from_true_posterior, audit.changed_by_interaction
        table.add_row(name, *statistics, (sizes.min(), sizes.max()))

    columns = dict.fromkeys(_METHODS.values(), "{0[0]:.1f} / {0[1]:.1f} / {0[2]:.1f}")
    table = Table("Accuracy / AUC / lowest accuracy under skew, in %", {"Set": "{}", **columns})
    for name, audit in audits.items():
        table.add_row(name, *(_list_percentages(audit, method) for method in _METHODS))


def _list_percentages(audit, method):
    estimates = audit.accuracy[method], audit.auc[method], min(audit.skewed_accuracy[method].values())
    return [100 * estimate.value for estimate in estimates]
