"""Loops that look like one of the mistakes, and are none."""

import copy

import torch
import torch.nn.functional as F
from kit import classifier, fit, loader, run_cases, samples
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.optim.swa_utils import AveragedModel, update_bn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset, WeightedRandomSampler


def validate(model, batches):
    model.eval()
    with torch.no_grad():
        for rows, _ in batches:
            model(rows)
    model.train()


def case_plain():
    model, (x, y) = classifier(nn.BatchNorm1d(32), nn.Dropout(0.1)), samples()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(8):
        fit(model, loader(x[:512], y[:512]), optimizer, epochs=1)
        validate(model, loader(x[512:], y[512:], shuffle=False))
    return model


def case_accumulation():
    model, batches = classifier(), loader(*samples())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(6):
        for number, (x, y) in enumerate(batches, 1):
            (F.cross_entropy(model(x), y) / 3).backward()
            if number % 3 == 0:
                optimizer.step()
                optimizer.zero_grad()
    return model


def case_gradients_zeroed_by_hand():
    model = classifier()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in loader(*samples()):
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        for parameter in model.parameters():
            parameter.grad.data.zero_()
    return model


def case_updates_by_hand():
    model = classifier()
    for x, y in [*loader(*samples())] * 2:
        F.cross_entropy(model(x), y).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
        model.zero_grad()
    return model


def case_head_updated_by_hand():
    model = classifier()
    optimizer = torch.optim.Adam(model[0].parameters())
    for x, y in [*loader(*samples())] * 2:
        model.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        for parameter in model[-1].parameters():
            parameter.data -= 0.1 * parameter.grad
    return model


def case_frozen_layers_and_batch_norm():
    model, (x, y) = classifier(nn.BatchNorm1d(32), nn.Dropout()), samples()
    model[0].requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        model.train()
        model[1].eval()
        fit(model, loader(x[:512], y[:512]), optimizer, epochs=1)
        model.eval()
        with torch.no_grad():
            model(x[512:])
    return model


def case_only_the_head_is_optimised():
    model = classifier()
    return fit(model, loader(*samples()), torch.optim.Adam(model[-1].parameters()))


def case_fine_tuned_in_evaluation_mode():
    model, (x, y) = classifier(nn.BatchNorm1d(32), nn.Dropout()), samples()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        model.eval()
        fit(model, loader(x[:512], y[:512]), optimizer, epochs=1)
        model.eval()
        with torch.no_grad():
            for rows, _ in loader(x[512:], y[512:]):
                model(rows)
    return model


def case_head_refitted_in_evaluation_mode():
    model, (x, y) = classifier(nn.BatchNorm1d(32), nn.Dropout()), samples()
    fit(model, loader(x[:512], y[:512])).eval()
    with torch.no_grad():
        model(x[512:])
    return fit(model, loader(x[:512], y[:512]), torch.optim.SGD(model[-1].parameters(), 0.01))


def case_perceptual_loss():
    judge = classifier(features=16)
    judge.load_state_dict(classifier().state_dict())
    x, _ = samples()
    return fit(classifier(classes=16), loader(x, x), loss=lambda out, x: F.mse_loss(judge(out), judge(x)))


def _mixed_precision(fused):
    model, scaler = classifier(), torch.amp.GradScaler("cpu", init_scale=2.0**24, growth_interval=4)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=fused)
    for x, y in [*loader(*samples())] * 5:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = F.cross_entropy(model(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2**24
    return model


def case_loss_scaling():
    return _mixed_precision(fused=False)


def case_loss_scaling_fused():
    return _mixed_precision(fused=True)


def case_gan():
    generator, critic = classifier(nn.BatchNorm1d(32), classes=16), classifier(nn.Dropout(), classes=1)
    first, second = torch.optim.Adam(critic.parameters()), torch.optim.Adam(generator.parameters())
    test_noise = torch.randn(8, 16)
    for step, (real, _) in enumerate([*loader(*samples())] * 8):
        critic.zero_grad()
        F.binary_cross_entropy(critic(real).sigmoid(), torch.ones(32, 1)).backward()
        fake = generator(torch.randn(32, 16))
        F.binary_cross_entropy_with_logits(critic(fake.detach()), torch.zeros(32, 1)).backward()
        first.step()
        if step % 3 == 0:
            generator.zero_grad()
            F.softplus(-critic(fake)).mean().backward()
            second.step()
        if step % 10 == 0:
            with torch.no_grad():
                generator(test_noise)
    return generator


def case_moving_average_teacher():
    model, (x, y) = classifier(nn.BatchNorm1d(32), nn.Dropout(0.1)), samples()
    teacher, average = copy.deepcopy(model), AveragedModel(model)
    optimizer, batches = torch.optim.Adam(model.parameters(), 0.01), loader(x[:512], y[:512])
    for _ in range(3):
        for rows, labels in batches:
            scores = model(rows)
            optimizer.zero_grad()
            (F.cross_entropy(scores, labels) + F.mse_loss(scores, teacher(rows))).backward()
            optimizer.step()
            average.update_parameters(model)
            for copied, own in zip(teacher.parameters(), model.parameters(), strict=True):
                copied.data.lerp_(own.data, 0.1)
        validate(teacher, loader(x[512:], y[512:]))
    update_bn(batches, average)
    return teacher


def case_target_network():
    model = classifier()
    target = copy.deepcopy(model)
    x, _ = samples()
    return fit(model, loader(x, x), loss=lambda out, x: F.mse_loss(out, target(x.flip(0))))


def case_teacher_trained_earlier():
    x, y = samples()
    teacher = fit(classifier(), loader(x, y))
    return fit(classifier(), loader(x, x), loss=lambda out, x: F.mse_loss(out, teacher(x)))


class Accumulating(torch.optim.Optimizer):
    calls = 0

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        self.calls += 1
        for parameter in self.param_groups[0]["params"] if self.calls % 4 == 0 else ():
            parameter -= 0.1 * parameter.grad
            parameter.grad = None


def case_optimiser_that_accumulates():
    model = classifier()
    optimizer = Accumulating(model.parameters())
    for x, y in [*loader(*samples())] * 2:
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model


def case_embeddings_of_all_samples():
    x, y = samples()
    model = fit(classifier(), loader(x[:512], y[:512])).eval()
    with torch.no_grad():
        for rows, _ in loader(x, y, shuffle=False):
            model(rows)
    return model


def case_learned_centre():
    model = classifier(classes=32)
    model.centre = nn.Parameter(torch.zeros(32))
    return fit(model, loader(*samples()), loss=lambda out, _: ((out.detach() - model.centre) ** 2).mean() + out.std())


def case_pseudo_labels():
    model, (x, y) = classifier(nn.Dropout(0.1)), samples(1280)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        for (rows, labels), (others,) in zip(loader(x[:640], y[:640]), loader(x[640:]), strict=True):
            with torch.no_grad():
                guessed = model(others).softmax(1)
            optimizer.zero_grad()
            (F.cross_entropy(model(rows), labels) + F.cross_entropy(model(others), guessed)).backward()
            optimizer.step()
    return model


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.pooler, self.spare = nn.Linear(16, 16), nn.Linear(16, 4), nn.Linear(16, 4)
        self.statistics = nn.Linear(16, 2)
        self.experts = nn.ModuleList(nn.Linear(16, 4) for _ in range(8))

    def forward(self, x):
        self.statistics(x)
        hidden = self.embed(x.relu()).relu()
        self.pooler(hidden)
        return self.experts[int(torch.randint(3, ()))](hidden)


def case_unused_heads_and_experts():
    return fit(Experts(), loader(*samples()), epochs=6)


def case_tied_weights_and_token_ids():
    model = nn.Sequential(nn.Embedding(500, 8), nn.LayerNorm(8), nn.Linear(8, 500, bias=False))
    model[2].weight = model[0].weight
    tokens = torch.randint(500, (640,))
    return fit(model, loader(tokens, tokens), epochs=6)


class Rescales(nn.Module):
    def forward(self, x):
        return x / 255


def case_normalises_inside():
    x, y = samples()
    fit(nn.Sequential(nn.BatchNorm1d(16), classifier()), loader(x * 60 + 128, y))
    return fit(nn.Sequential(Rescales(), classifier()), loader(x * 60 + 128, y))


def case_targets_out_of_range_on_purpose():
    def loss(logits, labels):
        known, targets = labels > 0, labels.float() - 1
        masked = F.binary_cross_entropy_with_logits(logits[:, 0], targets, reduction="none")[known].mean()
        weighted = F.binary_cross_entropy_with_logits(logits[:, 1], targets, known.float())
        signed = F.one_hot(labels, 3) * (0.1 * torch.randn(len(labels), 1))
        reverse = F.cross_entropy(4.0 * F.one_hot(labels, 3), logits.softmax(1))
        noisy = F.binary_cross_entropy_with_logits(logits[:, 2], 0.7 + 0.5 * torch.rand(len(labels)))
        return masked + weighted + noisy + F.cross_entropy(logits, signed) + reverse

    return fit(classifier(classes=3), loader(*samples(classes=3)), loss=loss)


def case_unfrozen_and_added():
    model, batches = classifier(nn.Linear(32, 32)), loader(*samples())
    model[:2].requires_grad_(False)
    optimizer = torch.optim.Adam(model[1:].parameters(), 0.01)
    fit(model, batches, optimizer)
    model[1].requires_grad_(True)
    fit(model, batches, optimizer)
    optimizer.add_param_group({"params": model[0].requires_grad_(True).parameters()})
    return fit(model, batches, optimizer)


def case_a_copy_is_attacked_after_each_epoch():
    model, batches, copies = classifier(), loader(*samples()), []
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(4):
        copies.append(copy.deepcopy(fit(model, batches, optimizer, epochs=1)))
        for inputs, targets in batches:
            F.cross_entropy(copies[-1](inputs.requires_grad_()), targets).backward()
    return model


def case_the_last_tasks_model_teaches():
    model, batches = nn.ModuleDict({"student": classifier()}), loader(*samples())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    fit(model.student, batches, optimizer)
    model["teacher"] = copy.deepcopy(model.student)
    for inputs, targets in [*batches, *batches]:
        optimizer.zero_grad()
        logits = model.student(inputs)
        (F.cross_entropy(logits, targets) + 0.1 * F.mse_loss(logits, model.teacher(inputs))).backward()
        optimizer.step()
    return model


def case_a_copy_computes_the_gradients():
    model, batches = classifier(), loader(*samples())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    worker = copy.deepcopy(fit(model, batches, optimizer))
    for inputs, targets in [*batches, *batches]:
        worker.load_state_dict(model.state_dict())
        worker.zero_grad()
        F.cross_entropy(worker(inputs), targets).backward()
        for shared, own in zip(model.parameters(), worker.parameters(), strict=True):
            shared.grad = own.grad
        optimizer.step()
    return model


def case_right_loss_inputs():
    def loss(scores, y):
        logarithms, chances = scores.log_softmax(1), scores.softmax(1)
        F.cross_entropy(chances, y)  # only a metric
        focal = F.nll_loss((1 - chances) ** 2 * logarithms, y)
        picked = F.nll_loss(chances, y, reduction="none").mean()
        distilled = F.kl_div(logarithms, F.one_hot(y, 4).float(), reduction="batchmean")
        pairs = ((scores[:, :1] - scores[:, 0]) ** 2).mean()
        return F.cross_entropy(logarithms, y) + focal + picked + distilled + 0.01 * pairs

    return fit(classifier(), loader(*samples()), loss=loss)


def case_training_set_is_scored_too():
    x, y = samples()
    model = fit(classifier(), loader(x[:512], y[:512]))
    for batches in (loader(x[:256], y[:256]), loader(x[512:], y[512:])):
        validate(model, batches)
    return model


def case_only_the_training_set_is_scored():
    x, y = samples()
    model = fit(classifier(), loader(x, y))
    train_eval_loader = DataLoader(TensorDataset(x, y), 64)
    validate(model, train_eval_loader)
    return model


def case_cross_validation():
    data, order = TensorDataset(*samples()), torch.randperm(640).tolist()
    for fold in range(3):
        held = order[fold * 200 : fold * 200 + 200]
        val_loader = DataLoader(Subset(data, held), 32)
        model = fit(classifier(), DataLoader(Subset(data, [one for one in order if one not in held]), 32, True))
        validate(model, val_loader)
    return model


def case_cross_validation_by_samplers():
    data = TensorDataset(*samples())
    model = classifier()
    for held, rest in ((range(320), range(320, 640)), (range(320, 640), range(320))):
        for layer in (model[0], model[-1]):
            layer.reset_parameters()
        val_loader = DataLoader(data, 32, sampler=SubsetRandomSampler(held))
        validate(fit(model, DataLoader(data, 32, sampler=SubsetRandomSampler(rest))), val_loader)
    return model


def _folds():
    (x, y), fold = samples(), torch.arange(640) % 3
    for number in range(3):
        val_loader = DataLoader(TensorDataset(x[fold == number], y[fold == number]), 32)
        yield loader(x[fold != number], y[fold != number]), val_loader


def case_folds_scored_afterwards():
    folds = [(fit(classifier(), batches), val_loader) for batches, val_loader in _folds()]
    for model, val_loader in folds:
        validate(model, val_loader)
    return model


def case_folds_scored_beforehand():
    for batches, val_loader in _folds():
        validate(model := classifier(), val_loader)
        validate(fit(model, batches), val_loader)
    return model


def case_folds_side_by_side():
    models = [classifier() for _ in range(3)]
    folds = [(model, torch.optim.Adam(model.parameters()), *data) for model, data in zip(models, _folds(), strict=True)]
    for model, optimizer, batches, val_loader in folds * 2:
        validate(fit(model, batches, optimizer, epochs=1), val_loader)
    return model


def case_folds_with_one_optimiser():
    model = classifier()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    weights, state = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    for batches, val_loader in _folds():
        model.load_state_dict(weights)
        optimizer.load_state_dict(state)
        validate(fit(model, batches, optimizer), val_loader)
    return model


def case_folds_with_weights_drawn_through_data():
    model = classifier()
    for batches, val_loader in _folds():
        for parameter in model.parameters():
            parameter.data.normal_(0, 0.1)
        validate(fit(model, batches), val_loader)
    return model


def case_features_of_the_training_set_in_each_epoch():
    model, (x, y) = classifier(), samples()
    optimizer, batches, memory = torch.optim.Adam(model.parameters()), loader(x, y), loader(x, y, shuffle=False)
    for _ in range(3):
        validate(fit(model, batches, optimizer, epochs=1), memory)
    return model


def case_held_out_ratings_of_the_same_users():
    seen, held_out = (torch.rand(2, 640, 16) < 0.5).float()
    model = fit(classifier(classes=16), loader(seen, seen), loss=F.binary_cross_entropy_with_logits)
    val_loader = DataLoader(TensorDataset(seen, held_out), 32)
    validate(model, val_loader)
    return model


class Noisy(TensorDataset):
    def __getitem__(self, index):
        row, label = super().__getitem__(index)
        return row + 0.1 * torch.randn(16), label


def case_test_time_augmentation():
    x, y = samples()
    model = fit(classifier(), loader(x[:512], y[:512]))
    test_loader = DataLoader(Noisy(x[512:], y[512:]), 32)
    for _ in range(3):
        validate(model, test_loader)
    return model


def case_wrapped_after_the_optimiser_was_made():
    model = classifier(nn.Linear(32, 32))
    optimizer = torch.optim.Adam(model[-1].parameters())
    model[0] = nn.Sequential(model[0])
    return fit(nn.Sequential(model), loader(*samples()), optimizer)


def case_networks_that_stay_random():
    target, judge, (x, _) = classifier(classes=16), classifier(), samples()
    return fit(classifier(classes=16), loader(x, x), loss=lambda out, x: F.mse_loss(judge(target(x)), judge(out)))


def case_only_the_input_is_optimised():
    model, x = classifier(), torch.randn(8, 16, requires_grad=True)
    return fit(model, [(x, torch.arange(8) % 4)] * 15, torch.optim.Adam([x], 0.1))


def case_encoder_joins_in_later():
    encoder, head = classifier(classes=8), nn.Linear(8, 4)
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], 0.01)
    for step, (x, y) in enumerate([*loader(*samples())] * 2):
        features = encoder(x)
        if step < 30:
            features = features.detach()
        optimizer.zero_grad()
        F.cross_entropy(head(features), y).backward()
        optimizer.step()
    return encoder


def case_discriminator_has_not_joined_in_yet():
    critic = classifier(features=4, classes=1)
    _later = torch.optim.Adam(critic.parameters())
    return fit(
        classifier(), loader(*samples()), loss=lambda s, y: F.cross_entropy(s, y) - 0 * critic(s).mean(), epochs=6
    )


def case_saliency_maps():
    model = classifier().eval()
    _from_the_checkpoint = torch.optim.Adam(model.parameters())
    for row in samples(110)[0]:
        model(row.clone().requires_grad_()).max().backward()
    return model


def case_losses_over_all_pairs():
    def loss(out, x):
        scores, own = out @ x.T, torch.arange(32)
        both_ways = F.nll_loss(scores.log_softmax(1), own) + F.nll_loss(scores.log_softmax(0), own)
        return both_ways + (out[:, :1] - x[None, :, 0]).abs().mean()

    x, _ = samples()
    return fit(classifier(classes=16), loader(x, x), loss=loss)


def case_large_inputs_that_do_no_harm():
    x, y = samples()
    fit(nn.Linear(16, 4), loader(x * 60, y), epochs=1)
    x[::2, 12:] = -999
    return fit(classifier(), loader(x, y), epochs=1)


@torch.no_grad()
def _score(model, x_val):
    return model(x_val)


class HasIdleDropouts(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent, self.unused, self.samples_masks = nn.GRU(16, 4, dropout=0.2), nn.Dropout(), True

    def forward(self, x):
        return self.recurrent(F.dropout(x, 0.1, self.samples_masks)[None])[0][0]


def case_dropouts_that_are_idle_or_meant():
    x, y = samples()
    model = fit(HasIdleDropouts(), loader(x[:512], y[:512]))
    _score(model, x[512:])
    validate(model, loader(x[512:], y[512:]))
    return model


def case_a_variable_is_short_for_value():
    x, y = samples()
    model = fit(classifier(nn.Dropout()), loader(x, y))
    with torch.no_grad():
        val = model(x)
    del val
    return model


def case_data_with_duplicates():
    x = torch.randint(2, (1000, 8)).float()
    y = (x.sum(1) > 4).long()
    model = fit(classifier(features=8), loader(x[:800], y[:800]))
    val_loader = DataLoader(TensorDataset(x[800:], y[800:]), 32)
    validate(model, val_loader)
    return model


def case_drawn_with_replacement():
    x, y = samples()
    sampler = WeightedRandomSampler(torch.ones(512), 512)
    model = fit(classifier(), DataLoader(TensorDataset(x[:512], y[:512]), 32, sampler=sampler))
    val_loader = DataLoader(TensorDataset(x[512:], y[512:]), 32)
    validate(model, val_loader)
    return model


def case_monte_carlo_dropout():
    x, y = samples()
    model, test_loader = fit(classifier(nn.Dropout()), loader(x[:512], y[:512])), loader(x[512:], y[512:])
    model.train()
    with torch.no_grad():
        for rows, _ in test_loader:
            model(rows)
    return model


def case_adversarial_examples():
    model = classifier(nn.Dropout(0.1))
    optimizer = torch.optim.Adam(model.parameters())
    for x, y in [*loader(*samples())] * 2:
        model.eval()
        change = torch.zeros_like(x, requires_grad=True)
        F.cross_entropy(model(x + change), y).backward()
        with torch.no_grad():
            x = x + 0.1 * change.grad.sign()
        model.train()
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model


def case_missing_values_are_masked():
    x, y = samples()
    x[torch.rand(x.shape) < 0.1] = torch.nan
    return fit(classifier(), ((rows.nan_to_num(), labels) for rows, labels in loader(x, y)), epochs=1)


class Checkpointed(nn.Module):
    def __init__(self, is_reentrant):
        super().__init__()
        self.first, self.rest, self.is_reentrant = nn.Linear(16, 16), classifier(nn.BatchNorm1d(32)), is_reentrant

    def forward(self, x):
        return checkpoint(self.rest, self.first(x), use_reentrant=self.is_reentrant)


def case_checkpointing():
    fit(Checkpointed(is_reentrant=True), loader(*samples()))
    return fit(Checkpointed(is_reentrant=False), loader(*samples()))


def case_closure():
    model, (x, y) = classifier(), samples()
    optimizer = torch.optim.LBFGS(model.parameters(), 0.1, max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        return loss

    for _ in range(25):
        optimizer.step(closure)
    return model


def case_sparse_embeddings_with_their_own_optimiser():
    model = nn.Sequential(nn.Embedding(50, 16, sparse=True), classifier())
    optimizers = torch.optim.SparseAdam(model[0].parameters()), torch.optim.Adam(model[1].parameters())
    for _ in range(40):
        tokens = torch.randint(50, (32,))
        F.cross_entropy(model(tokens), tokens % 4).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return model


def case_per_sample_gradients():
    model, (x, y) = classifier(), samples(32)
    optimizer, weights = torch.optim.SGD(model.parameters(), 0.1), dict(model.named_parameters())

    def loss(weights, row, label):
        return F.cross_entropy(torch.func.functional_call(model, weights, row[None]), label[None])

    for _ in range(8):
        optimizer.zero_grad()
        torch.vmap(loss, (None, 0, 0))(weights, x, y).mean().backward()
        optimizer.step()
    return model


def case_rate_search():
    model, (x, y) = classifier(), samples()
    optimizer = torch.optim.SGD(model.parameters(), 1e-5, momentum=0.9)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 1.15)
    for rows, labels in [*loader(x, y)] * 5:
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(rows), labels)).backward()
        optimizer.step()
        schedule.step()
    assert loss > 10
    return model


def case_an_optimiser_for_each_parameter_steps_in_the_backward_pass():
    model = nn.Sequential(*(nn.Linear(16, 16) for _ in range(15)))
    optimizers = {one: torch.optim.SGD([one], 0.01) for one in model.parameters()}

    def update(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(update)
    for x, y in [*loader(*samples())] * 2:
        F.cross_entropy(model(x), y).backward()
    return model


def case_sharded():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    model, mesh = classifier(nn.Dropout(0.1)), torch.distributed.init_device_mesh("cpu", (1,))
    for part in (model[0], model[-1], model):
        fully_shard(part, mesh=mesh)
    fit(model, loader(*samples()))
    weights = nn.ParameterList(one.full_tensor() for one in model.parameters())
    torch.distributed.destroy_process_group()
    return weights


def case_scripted():
    @torch.jit.script
    def halved(x):
        with torch.no_grad():
            return x / 2

    model, (x, y) = torch.jit.script(classifier(nn.Dropout(0.1))), samples()
    fit(model, loader(halved(x[:512]), y[:512]))
    validate(model, loader(x[512:], y[512:]))
    return model


def case_compiled():
    """The digest covers the graphs too."""
    graphs = []

    def backend(graph, _inputs):
        graphs.append(len(graph.code))
        return graph.forward

    model, (x, y) = classifier(nn.Dropout(0.1)), samples()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    optimizer = torch.optim.Adam(model.parameters())

    @torch.compile(backend=backend)
    def step(rows, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(rows), labels).backward()
        optimizer.step()

    @torch.compile(backend=backend, fullgraph=True)
    def predict(rows):
        model.eval()
        with torch.no_grad():
            scores = model(rows)
        model.train()
        return scores

    for _ in range(2):
        fit(compiled, loader(x[:512], y[:512]), optimizer, epochs=1)
        validate(compiled, loader(x[512:], y[512:]))
    for rows, labels in loader(x[:512], y[:512]):
        step(rows, labels)
        predict(rows)
    model.register_buffer("graphs", torch.tensor(graphs))
    return model


if __name__ == "__main__":
    run_cases(globals())
