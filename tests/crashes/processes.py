"""Real child processes at little cost: each is forked from one that has already loaded and used the product."""

import multiprocessing

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.crashes.warm"])
PATIENCE_SECONDS = 600


def start(function, *arguments):
    child = CONTEXT.Process(target=function, args=arguments, daemon=True)
    child.start()
    return child


def exit_code(child):
    child.join(PATIENCE_SECONDS)
    if child.is_alive():
        child.kill()
        raise AssertionError(f"process {child.pid} hung")
    return child.exitcode
