"""The tokens that our own text adds to each stage, and the prefix that the calls of a run share.

Counts are by GPT-2's tokenizer, from Hugging Face, unless --tokenizer names another. Vendors' own differ.
Each count is the largest among the runtimes, with our system prompt, the sentence on tools and the data tags.
"""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks.tokens_prompts import CASES, STAGES, own_texts
from benchmarks.tokens_requests import shared_prefix
from tests.support.vendor_clis import CLIS

PACKET_LIMIT = 600
LIMITED_CASES = ("plain", "reading", "writing", "repair", "full")
_PIECE = re.compile(r"[A-Z]?[a-z]{1,8}|[A-Z]{1,3}|\d{1,2}|\S|\n")


def estimate(text):
    """A count that needs no download. `main` checks that it is never below the tokenizer's for a packet."""
    return len(_PIECE.findall(text))


def most(count, stage, case):
    return max(map(count, own_texts(stage, case)))


def table(count):
    yield f"{'':<12}" + "".join(f"{case:>9}" for case in CASES)
    for stage in STAGES:
        yield f"{stage:<12}" + "".join(f"{most(count, stage, case):>9}" for case in CASES)
    yield from (f"  {case}: {meaning}" for case, meaning in CASES.items())


def prefixes(count, folder):
    yield "\nTwo packets of one run, in the imitation's request log, with the CLI's own text and tools"
    for cli in CLIS:
        for access in ("none", "read", "write"):
            shared, whole = shared_prefix(cli, access, folder)
            yield f"{cli:<7}{access:<6}{count(shared):>5} of {count(whole):>5} shared, up to {shared[-30:]!r}"


def main():
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a model on Hugging Face")
    tokenizer = Tokenizer.from_pretrained(parser.parse_args().tokenizer).compile()

    def count(text):
        return len(tokenizer.encode(text).ids)

    print(*table(count), sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        print(*prefixes(count, Path(folder)), sep="\n")
    for case in LIMITED_CASES:
        counted, estimated = most(count, "packet", case), most(estimate, "packet", case)
        if not counted <= estimated < PACKET_LIMIT:
            raise SystemExit(f"A packet ({case}) counts {counted} tokens, and its estimate is {estimated}.")


if __name__ == "__main__":
    main()
