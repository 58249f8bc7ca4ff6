"""Measure bothways. Each command prints Markdown tables that name the hardware, and exits with 1 if a check fails."""

import argparse
from importlib import import_module
from pathlib import Path

from benchmarks.harness import GPT2

SETS = (
    "sst2,sst5,mr,cr,subj,trec,agnews,snips,tweet_emotion,sib200_de,sib200_mixed,banking77,goemotions,airline_sentiment,senti4sd,"
    "youtube_spam,app_feedback,crisis_tweets,support_intents,newsgroups,restaurant_ratings"
)
ABLATIONS = ("no-embedding", "no-large-entailment", "no-direct", "no-channel")
VARIANTS = ("auto", *ABLATIONS, "direct", "channel", "adapt")
INT8_MODELS = (
    f"{GPT2},google/flan-t5-base,MoritzLaurer/deberta-v3-base-zeroshot-v2.0,sentence-transformers/all-mpnet-base-v2"
)

# Section NAME of a command is the function `run_NAME` in the module of that command.
SECTIONS = {
    "accuracy": {
        "zero-shot": "macro-F1 from the label names alone, for each of --variants",
        "dtype": "the predictions that --dtype changes, and its macro-F1, against float32",
        "few-shot": "macro-F1 after fitting to --examples per label",
        "multi-label": "micro-F1 on the sets with several labels per text",
        "none-of-these": "abstentions after a third of the labels is removed",
        "weights": "fit the default ensemble's weights on train rows, leaving each set out in turn",
        "precision": "the precision and coverage that precision=0.9 gives on test rows",
        "shares": "the error of estimated label prevalence, and how often its interval is right",
    },
    "scoring": {
        "peers": "the time and the scores of bothways, lm-eval, cappr and plain forward passes",
        "memory": "the peak memory of `classify`, against the size of the weights",
        "dtypes": "the speed and the error of bfloat16, float16 and int8",
        "int8": "the speed and the error of int8 against float32, for each of --int8-models",
        "families": "ten architectures with random weights, against padded batches",
    },
    "speed": {
        "cold": "each command in a new process, against a script that only loads the model and runs it once",
        "first-text": "one text in a new process, against the zero-shot pipeline of transformers",
        "survey": "several questions in one run, against one run each",
        "warm": "Python calls on a loaded model, and the share of their time that the model takes",
        "pipeline": "the default classifier against the zero-shot pipeline of transformers",
        "long-jobs": "the CPU time and peak memory of `classify` as the file grows, with a tiny random model",
        "ray": "classify_file with and without Ray workers, with a tiny random model",
    },
    "distillation": {
        "whole-file": "the time and macro-F1 of --distill and of its saved student, against the default",
        "memory": "the peak memory of a saved student as the file grows, with a tiny random model",
    },
    "audit": {"methods": "the interaction, and the accuracy and AUC of direct, channel and posterior"},
    "gpu": {
        "scorers": "every kind of scorer in float32 and 16 bits, against padded batches",
        "classify": "classify_file with the default cascade, against padded batches",
    },
    "invert": {
        "phrases": "whether the search reaches the obvious prefix of well-known phrases",
        "one-token": "the estimate of ln P(Suffix) and its interval, against full enumeration",
        "bounds": "stochastic bounds on ln P(Suffix) for longer prefixes",
        "prior-bounds": "the same bounds, by importance sampling from the prior",
        "twists": "how well hidden states predict the likelihood, against the last token's embedding",
    },
    "reference": {
        "audit": "GPT-2's audit of sst2, against reference values",
        "posterior": "GPT-2's posterior over one-token prefixes, against reference values",
        "losses": "GPT-2's losses, against those from the code of Min et al. 2022 (needs --golden)",
        "packaged-scores": "regenerate training/reference_scores.json (runs only if --only names it)",
    },
}


def build_list_type(choices=None, convert=str):
    def parse_list(text):
        values = text.split(",")
        if choices and (unknown := [value for value in values if value not in choices]):
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of: {', '.join(choices)}")
        return [convert(value) for value in values]

    return parse_list


def parse_count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def build_parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(name, summary, *, rows, rows_help, model=None, sets=None):
        sections = SECTIONS[name]
        command = subparsers.add_parser(
            name,
            help=summary,
            description=summary,
            epilog="sections:\n" + "\n".join(f"  {section:17}{text}" for section, text in sections.items()),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

        def add_option(flag, text, default=None, **settings):
            suffix = "" if default is None else " (default: %(default)s)"
            command.add_argument(flag, help=text + suffix, default=default, **settings)

        default_sections = ",".join(section for section in sections if section != "packaged-scores")
        add_option("--only", "the sections to run", default_sections, type=build_list_type(sections))
        add_option("--rows", rows_help, rows, type=parse_count)
        if model or sets:
            add_option("--model", "a hub name or a directory" + "; by default those of `classify`" * (not model), model)
        if sets:
            add_option("--data", "a directory of SET/train.csv and SET/test.csv, with columns text,label", type=Path)
            add_option("--sets", "the labelled sets", sets, type=build_list_type())
            add_option("--words", "cut each text to this many words", type=parse_count)
        return add_option

    nli_option = "--nli-model", "the model of the zero-shot pipeline", "MoritzLaurer/deberta-v3-large-zeroshot-v2.0"
    add = add_command(
        "accuracy",
        "Accuracy on labelled sets.",
        rows=200,
        rows_help="test rows per set",
        sets=SETS,
    )
    add("--variants", "the columns of zero-shot", ",".join(VARIANTS), type=build_list_type(VARIANTS))
    add("--examples", "examples per label; a list gives a curve", "8", type=build_list_type(convert=parse_count))
    add("--draws", "disjoint draws of the examples to average over", 1, type=parse_count)
    add("--dtype", "of the model", "float32")
    add("--cache", "where scores are kept between runs", Path(__file__).parent / ".scores", type=Path)
    add("--peers", "add the zero-shot pipeline, and embeddings with logistic regression", action="store_true")
    add(*nli_option)
    add("--embedding-model", "a model for mean-pooled embeddings", "sentence-transformers/all-mpnet-base-v2")

    add = add_command(
        "scoring",
        "The scoring engine on a CPU.",
        rows=96,
        rows_help="the maximum number of rows in a workload",
        model=GPT2,
        sets="sst2,banking77",
    )
    add(
        "--peers",
        "cappr is installed into benchmarks/.peers",
        "lm-eval,cappr",
        type=build_list_type(["lm-eval", "cappr"]),
    )
    add("--int8-models", "the models of the section int8", INT8_MODELS, type=build_list_type())
    add("--families", "the model types of the section families; the default is all", type=build_list_type())

    add = add_command(
        "speed",
        "The commands and Python calls.",
        rows=24,
        rows_help="rows per call in warm, pipeline and survey",
        sets="sst2,agnews,snips,banking77",
    )
    add(
        "--job-rows",
        "the file sizes of long-jobs; ray uses the first",
        "10000,100000",
        type=build_list_type(convert=parse_count),
    )
    add("--dtype", "of the model in warm and pipeline; by default that of `classify`")
    add("--workers", "of ray", 2, type=parse_count)
    add(*nli_option)

    add = add_command("distillation", "Distillation.", rows=12_000, rows_help="rows in the file", sets="sst2,mr,cr")
    add("--default-rows", "how many of them the default labels", 1000, type=parse_count)
    add("--job-rows", "the file sizes of memory", "100000,1000000", type=build_list_type(convert=parse_count))

    add = add_command(
        "audit", "The audit.", rows=200, rows_help="test rows per set", model=GPT2, sets="sst2,trec,snips"
    )
    add("--evidence", "the prefixes of the true posterior", "texts", choices=["texts", "model"])

    add = add_command(
        "gpu",
        "The engine on a GPU, with random weights. It needs no download.",
        rows=10_000,
        rows_help="the rows of the file, and the maximum number of rows in a workload",
    )
    add("--layers", "the maximum number of layers of a model", 24, type=parse_count)
    add("--width", "the maximum hidden size of a model, a multiple of 128 or at most 128", 2048, type=parse_count)
    add("--device", "where the models run", "cuda")

    add = add_command(
        "invert",
        "The posterior over prefixes.",
        rows=20,
        rows_help="phrases, or suffixes to sample from the model",
        model=GPT2,
    )
    add("--length", "tokens in a sampled prefix", 8, type=parse_count)
    add("--suffix-length", "tokens in a sampled suffix", 4, type=parse_count)
    add("--evaluations", "the budget per suffix, in the two bounds sections", 15_000, type=parse_count)
    add("--methods", "of one-token", "auto,enumerate", type=build_list_type(["auto", "enumerate"]))

    add = add_command(
        "reference",
        "Reference values from independent implementations.",
        rows=None,
        rows_help="texts per case in losses; the default is all",
    )
    add("--model", "a copy of GPT-2; for packaged-scores, a list that defaults to the packaged models")
    add("--data", "a directory with sst2/train.csv and sst2/test.csv", type=Path)
    add("--golden", "a JSON file of the losses from the code of Min et al. 2022", type=Path)
    add("--output", "where packaged-scores writes; the default is the package's file", type=Path)
    return parser


def load_section(command, section):
    """Only the module of `command` is imported, so that `gpu` needs none of the other commands' libraries."""
    return getattr(import_module(f"benchmarks.{command}"), f"run_{section.replace('-', '_')}")


def main(arguments=None):
    options = build_parser().parse_args(arguments)
    for section in options.only:
        load_section(options.command, section)(options)


if __name__ == "__main__":
    main()
