"""One optimiser step, and everything that must be saved to take the next one exactly."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stpnt import Stack, State, Task, Trace
from stpnt import state as states
from stpnt.protocols import Scores
from stpnt_lab.config import Config
from stpnt_lab.hardware import evaluating, pick_precision, random_state, set_random_state
from stpnt_lab.messages import UserError, note
from stpnt_lab.runs.provenance import operators_fingerprint
from stpnt_lab.runs.run import Run
from stpnt_lab.training.flops import flops_per_token, peak_flops
from stpnt_lab.training.gate_statistics import gate_statistics, gates_in, head_means, read_back
from stpnt_lab.training.gpu_paths import GpuPath, use_kernels
from stpnt_lab.training.learner import Evaluate, Learner
from stpnt_lab.training.optimizers import build_optimizers
from stpnt_lab.training.processes import Processes
from stpnt_lab.training.progress import Progress


class _Objective(nn.Module):
    """The task's loss as a module, which is what DDP and the compiler wrap.

    It gives λ and γ on every step, since a switch for the logged ones would be compiled twice.
    """

    def __init__(self, model: nn.Module, task: Task, carry: bool) -> None:
        super().__init__()
        self.model, self.loss, self.carry = model, task.loss, carry

    def forward(
        self, inputs: Tensor, targets: Tensor, state: State, penalty_share: Tensor
    ) -> tuple[Tensor, Tensor, State, Trace]:
        loss, state, trace = self.loss(self.model, inputs, targets, state)
        objective = loss + penalty_share * trace["penalty"].mean() if "penalty" in trace else loss
        carried = states.detach(state) if self.carry else None
        return objective, loss.detach(), carried, gates_in(trace)


class Trainer(Learner):
    """`train.batch_size` is the whole batch. Processes, then accumulation, divide its rows."""

    log_every = 10

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        config: Config,
        device: torch.device,
        group: Processes,
        path: GpuPath | None = None,
    ) -> None:
        self.steps_per_epoch = task.steps_per_epoch
        self.path, self.graphs = path, bool(path and path.graphs)
        if path and path.kernels:
            use_kernels(model)
        self.learning, self.task, self.config = model.to(device).train(), task, config.train
        for part in model.modules():
            if isinstance(part, Stack):
                part.checkpoint_activations = self.config.checkpoint_activations
        self.model = copy.deepcopy(model).requires_grad_(False) if self.config.average else model
        self.averaged = list(self.model.parameters())
        if device.type != "cpu" and hasattr(task, "keep_on"):
            task.keep_on(device)
        self.device, self.group = device, group
        self.parameters = list(model.parameters())  # walking the modules shows in a small step
        self.precision = pick_precision(self.config.precision, device)
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        self.optimizers = build_optimizers(model, self.config, dtype)

        micro_batches = self.config.accumulation
        rows, left_over = divmod(self.config.batch_size, group.size * micro_batches)
        if left_over:
            raise UserError(
                f"train.batch_size must be a multiple of {group.size} processes × "
                f"train.accumulation {micro_batches}"
            )
        starts = [(group.rank * micro_batches + n) * rows for n in range(micro_batches)]
        self.share_of_a_micro_batch = torch.tensor(1 / micro_batches, device=device)
        self.penalty_share = torch.ones((), device=device)  # a number would be compiled in
        self.row_groups = [slice(start, start + rows) for start in starts]

        first = task.batch(0)
        self.tokens_per_step = first.inputs.shape[:2].numel()
        self.flops_per_token = flops_per_token(model, first.inputs.shape[1], rows)
        self.peak_flops = peak_flops(device, self.precision)
        self.losses: list[Tensor] = []  # they stay on the device: reading one would stall a GPU
        self.measured: list[dict[str, Tensor]] = []  # as do the gates' means, by micro-batch
        self.gradient_norm: Tensor | None = None
        inputs, targets = (x[:rows].to(device) for x in first[:2])
        with evaluating(model), self.autocast():
            empty = states.reset(task.loss(model, inputs, targets, None)[1])
        self.state_bytes = states.state_bytes(empty)
        # Where state is carried, zeros stand for none, so that the compiler sees one kind of call.
        self.fresh = empty if self.config.carry_state else None
        self.carried = [self.fresh] * micro_batches

        self.objective: nn.Module = _Objective(model, task, bool(self.config.carry_state))
        self._warm_up()
        if group.size > 1:
            unused = any(p.requires_grad and p.grad is None for p in self.parameters)
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=unused)
        torch.manual_seed(config.seed + (group.rank + 1) * 1_000_003)  # each its own dropout

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def step(self, number: int, lr: float, spent: float = 0.0) -> None:
        if self.config.penalty_warmup:
            self.penalty_share.fill_(min(1.0, spent / self.config.penalty_warmup))
        is_logged = (number + 1) % self.log_every == 0
        self.losses.append(self.gradients(number, measure_gates=is_logged))
        self.gradient_norm = None
        if (clip := self.config.clip) is not None:
            self.gradient_norm = nn.utils.clip_grad_norm_(self.parameters, clip, foreach=True)
        elif is_logged:
            gradients = [x.grad for x in self.parameters if x.grad is not None]
            self.gradient_norm = nn.utils.get_total_norm(gradients, foreach=True)
        for optimizer in self.optimizers:
            for parameters in optimizer.param_groups:
                parameters["lr"] = lr
            optimizer.step()
        if self.config.average:
            self._average(min(1.0, 1 / (self.config.average * (number + 1))))

    @torch.no_grad()
    def _average(self, rate: float) -> None:
        torch._foreach_lerp_(self.averaged, self.parameters, rate)  # type: ignore[arg-type]
        for ours, theirs in zip(self.model.buffers(), self.learning.buffers(), strict=True):
            ours.copy_(theirs)

    def recent(self) -> float | None:
        if not self.losses:
            return None
        own = float(torch.stack(self.losses).mean()), read_back(self.measured)
        losses, gates = zip(*self.group.gather(own), strict=True)
        self.losses.clear()
        self.gates = gate_statistics([part for parts in gates for part in parts])
        return float(sum(losses) / len(losses))

    def diagnostics(self) -> dict[str, float]:
        return {} if self.gradient_norm is None else {"gradient_norm": float(self.gradient_norm)}

    def efficiency(self, speed: float) -> dict[str, float]:
        if not self.flops_per_token:
            return {}
        flops, peak = speed * self.flops_per_token / self.group.size, self.peak_flops
        return {"tflops": flops / 1e12} | ({"mfu": flops / peak} if peak else {})

    def validate(self, evaluate: Evaluate) -> Scores:
        with self.autocast():
            return super().validate(evaluate)

    def conclude(self, run: Run, progress: Progress) -> tuple[dict[str, Any], dict[str, Any]]:
        facts: dict[str, Any] = {"epochs": progress.steps / self.steps_per_epoch}
        facts |= self.efficiency(progress.tokens / progress.seconds) if progress.seconds else {}
        return facts | ({"gpu_path": asdict(self.path)} if self.path else {}), {}

    def gradients(self, number: int, measure_gates: bool = False) -> Tensor:
        """Leave the gradients of one batch on the parameters, and return its loss."""
        for parameter in self.parameters:
            parameter.grad = None
        batch = self.task.batch(number)
        losses, self.measured = [], []
        for n, rows in enumerate(self.row_groups):
            inputs, targets = (self._send(x[rows].contiguous()) for x in batch[:2])
            state = self.carried[n] if batch.continues else self.fresh
            if self.graphs:
                torch.compiler.cudagraph_mark_step_begin()
            with self._sharing_gradients(rows is self.row_groups[-1]):
                with self.autocast(), self._backward_without_autocast():
                    objective, loss, self.carried[n], gates = self.objective(
                        inputs, targets, state, self.penalty_share
                    )
                objective.backward(self.share_of_a_micro_batch)
            if measure_gates:
                self.measured.append(head_means(gates))
            del gates  # or they would take up memory all through the next micro-batch
            if self.graphs:  # the next replay writes over its outputs
                loss, self.carried[n] = states.detach((loss, self.carried[n]))
            losses.append(loss)
        return losses[0] if len(losses) == 1 else torch.stack(losses).mean()

    def _backward_without_autocast(self) -> AbstractContextManager[Any]:
        """Or the compiler would give even the float32 parts of the model a bf16 backward pass."""
        if not self.compiled:
            return nullcontext()
        return torch._functorch.config.patch(backward_pass_autocast="off")

    def _send(self, x: Tensor) -> Tensor:
        """A copy from memory that is not pinned would wait for the GPU."""
        stays = not x.is_cpu or self.device.type == "cpu"
        return x if stays else x.pin_memory().to(self.device, non_blocking=True)

    @contextmanager
    def _sharing_gradients(self, now: bool) -> Iterator[None]:
        wait = isinstance(self.objective, DistributedDataParallel) and not now
        with self.objective.no_sync() if wait else nullcontext():  # type: ignore[operator]
            yield

    def _warm_up(self) -> None:
        """One batch that changes no weight, so that compiling happens before the clock starts."""
        on_a_gpu = self.device.type != "cpu"
        self.compiled = on_a_gpu if self.config.compile == "auto" else bool(self.config.compile)
        if self.compiled:
            from torch._dynamo.exc import TorchDynamoException

            note("Compiling the model. The result is cached for later runs.")
            plain = self.objective
            torch.compiler.reset()  # earlier runs in this process count against a recompile limit
            mode = "reduce-overhead" if self.graphs else None
            self.objective = torch.compile(plain, dynamic=False, mode=mode)  # type: ignore[assignment]
            try:
                # A cached graph holds each operator's backward formula, and misses an edit to one.
                with torch.compiler.config.patch(cache_key_tag=operators_fingerprint()):  # type: ignore[attr-defined]
                    self.gradients(0)
            except TorchDynamoException as error:
                note(f"Training without torch.compile, which failed: {str(error).splitlines()[0]}")
                self.objective, self.compiled, self.graphs = plain, False, False
                if self.path and self.path.graphs:
                    self.path = replace(self.path, graphs=False, reason="torch.compile failed")
        if not self.compiled:
            self.gradients(0)

    def is_finite(self) -> bool:
        return all(bool(parameter.isfinite().all()) for parameter in self.parameters)

    def state_dict(self) -> dict[str, Any]:
        """Every process must call this: each has its own random and carried state."""
        own = {
            "carried": [x.cpu() for x in states.tensors(self.carried)],
            **random_state(self.device),
        }
        return {
            "model": self.learning.state_dict(),
            "average": self.model.state_dict() if self.config.average else None,
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "processes": self.group.gather(own),
            "gpu_path": self.path and asdict(self.path),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.learning.load_state_dict(saved["model"])
        if self.config.average:
            self.model.load_state_dict(saved["average"])
        for optimizer, its_state in zip(self.optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(its_state)
        processes, rank = saved["processes"], self.group.rank
        if parts := len(states.tensors(self.fresh)):
            # Joined into the whole batch, since its rows may have been divided otherwise.
            pieces = [x for process in processes for x in process["carried"]]
            whole = states.refill(self.fresh, [torch.cat(pieces[n::parts]) for n in range(parts)])
            self.carried = [states.detach(states.index(whole, rows)) for rows in self.row_groups]
        set_random_state(processes[min(rank, len(processes) - 1)], self.device)
        if rank >= len(processes):  # a new process needs random numbers of its own
            torch.manual_seed(int(torch.randint(2**62, ())) + rank)
