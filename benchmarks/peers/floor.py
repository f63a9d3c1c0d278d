"""A bare thread pool, in which each finished unit submits the next. It stores nothing."""

from concurrent.futures import Future, ThreadPoolExecutor

from benchmarks.peers import work

pool = ThreadPoolExecutor(work.SLOTS)


def step(stdin, names, end):
    try:
        output = work.unit(stdin, names[0])
    except Exception as error:
        end.set_exception(error)
        return
    if names[1:]:
        pool.submit(step, output, names[1:], end)
    else:
        end.set_result(output)


def perform(chains):
    ends = [Future() for _ in chains]
    for names, end in zip(chains, ends, strict=True):
        pool.submit(step, work.PROMPT, names, end)
    return [end.result() for end in ends]


if __name__ == "__main__":
    work.serve(lambda chains: lambda: perform(chains))
