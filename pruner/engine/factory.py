"""Constructs the action runner, the scheduler and the executors of one link."""

from pruner.engine.action_cache import ActionCache
from pruner.engine.action_runner import ActionRunner
from pruner.engine.build_log import BuildLog
from pruner.engine.context import Context
from pruner.engine.executors.local import LocalExecutor
from pruner.engine.scheduler import Scheduler
from pruner.engine.task import Executor
from pruner.util import resources


def create_action_runner(
    context: Context, output: str, job_limit: int = 0, verbose: bool = False
) -> tuple[ActionRunner, Scheduler]:
    """Return a runner with the build log of `output`, and its scheduler for the caller to close."""
    action_cache = ActionCache(context)
    remote_executors: list[Executor] = []
    if context.settings.cluster and resources.get_slurm_job_id():
        from pruner.engine.executors.slurm.executor import SlurmExecutor

        remote_executors = [SlurmExecutor(context, action_cache.keys, lambda: scheduler.backlog)]
    local_executor = LocalExecutor(context, action_cache, job_limit)
    scheduler: Scheduler = Scheduler(context, local_executor, remote_executors, verbose)
    return ActionRunner(context, action_cache, scheduler, BuildLog(output, action_cache)), scheduler


def warn_if_outside_allocation(context: Context) -> None:
    if context.settings.cluster and not resources.get_slurm_job_id():
        context.reporter.print_warning("cluster=slurm is ignored: not in a Slurm allocation")
