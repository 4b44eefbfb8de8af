"""Runs lm-eval on a small multiple-choice task, through a server and through transformers, and compares the scores.

    pip install 'lm-eval[api,hf]'
    tokenweir serve MODEL &
    python .ci/compare_lm_eval.py http://127.0.0.1:8000/v1 MODEL --tolerance 0.5

It fails if an answer's log-likelihood differs by more than the tolerance, or if the accuracies differ.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import lm_eval

BATCH_SIZE = 4
# Each question has its right answer first.
QUESTIONS = {
    "What is the capital of France?": ["Paris", "Oslo", "Lima", "New Delhi"],
    "How many legs does a spider have?": ["eight", "two", "six", "a hundred"],
    "What do bees make?": ["honey", "milk", "crème brûlée", "steel"],
    "Which planet is closest to the sun?": ["Mercury", "Jupiter", "Neptune", "the Earth"],
    "What is 7 times 8?": ["56", "54", "15", "78"],
    "What does water turn into when it freezes?": ["ice", "steam", "salt", "a cloud of dust"],
    "Which language is spoken in Brazil?": ["Portuguese", "Spanish", "French", "日本語"],
    "What is the opposite of early?": ["late", "soon", "quick", "first"],
    "Which of these is a mammal?": ["the whale", "the shark", "the frog", "the eagle"],
    "What colour do blue and yellow paint make?": ["green", "purple", "orange", "dark red"],
}


def task(folder: Path) -> dict[str, Any]:
    file = folder / "questions.jsonl"
    lines = [json.dumps({"question": question, "answers": answers}) for question, answers in QUESTIONS.items()]
    file.write_text("\n".join(lines))
    return {
        "task": "questions",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(file)}, "cache_dir": str(folder)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "answers",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }


def evaluate(backend: str, **arguments: Any) -> tuple[list[float], list[tuple[float, bool]]]:
    """The accuracies, and for each answer its log-likelihood and whether greedy decoding gives it."""
    with tempfile.TemporaryDirectory() as folder:
        tasks = [task(Path(folder))]
        run = lm_eval.simple_evaluate(backend, arguments, tasks, batch_size=BATCH_SIZE, device="cpu", bootstrap_iters=0)
    accuracies = [run["results"]["questions"][f"{metric},none"] for metric in ("acc", "acc_norm")]
    samples = sorted(run["samples"]["questions"], key=lambda sample: sample["doc_id"])
    return accuracies, [answer for sample in samples for answer in sample["filtered_resps"]]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--tolerance", type=float, required=True)
    flags = parser.parse_args()
    served_accuracies, served = evaluate("local-completions", base_url=f"{flags.url}/completions", model=flags.model)
    local_accuracies, local = evaluate("hf", pretrained=flags.model, dtype="float32")
    pairs = list(zip(served, local, strict=True))
    differences = [abs(ours[0] - theirs[0]) for ours, theirs in pairs]
    print(f"acc and acc_norm: {served_accuracies} served, {local_accuracies} in transformers")
    print(f"log-likelihoods differ by {sum(differences) / len(pairs):.6f} on average, {max(differences):.6f} at most")
    print(f"is_greedy agrees for {sum(ours[1] == theirs[1] for ours, theirs in pairs)} of {len(pairs)} answers")
    sys.exit(served_accuracies != local_accuracies or max(differences) > flags.tolerance)


if __name__ == "__main__":
    main()
