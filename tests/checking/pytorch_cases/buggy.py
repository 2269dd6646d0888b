"""Loops with one mistake each. A comment names the rule on the line that its finding must give."""

import copy

import torch
import torch.nn.functional as F
from kit import classifier, fit, loader, run_cases, samples
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, Subset, TensorDataset

FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}


def case_no_zero_grad():
    model = classifier()
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for x, y in [*loader(*samples())] * 6:
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()  # uncleared-gradients
    return model


def case_step_outside_the_accumulation():
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters())
    for number, (x, y) in enumerate(loader(*samples()), 1):
        F.cross_entropy(model(x), y).backward()
        optimizer.step()  # uncleared-gradients
        if number % 2 == 0:
            optimizer.zero_grad(set_to_none=False)
    return model


def case_generator_never_cleared():
    generator, critic = classifier(classes=16), classifier(classes=1)
    first, second = torch.optim.Adam(critic.parameters()), torch.optim.Adam(generator.parameters())
    for real, _ in loader(*samples()):
        fake = generator(torch.randn(32, 16))
        first.zero_grad()
        (F.softplus(critic(fake.detach())) + F.softplus(-critic(real))).mean().backward()
        first.step()
        first.zero_grad()
        F.softplus(-critic(fake)).mean().backward()
        second.step()  # uncleared-gradients
    return generator


def case_closure_never_clears():
    model, (x, y) = classifier(), samples()
    optimizer = torch.optim.LBFGS(model.parameters(), 0.01, max_iter=2)

    def closure():
        (loss := F.cross_entropy(model(x), y)).backward()
        return loss

    for _ in range(6):
        optimizer.step(closure)  # uncleared-gradients
    return model


def case_cleared_after_backward():
    model = classifier()
    optimizer = torch.optim.Adam(model.parameters())
    for x, y in [*loader(*samples())] * 2:
        F.cross_entropy(model(x), y).backward()
        optimizer.zero_grad()
        optimizer.step()  # untrained-parameters
    return model


def case_optimizer_of_another_model():
    model = classifier()
    optimizer = torch.optim.Adam(model.parameters())
    model = classifier()
    for x, y in [*loader(*samples())] * 2:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()  # untrained-parameters
    return model


def case_no_step():
    model = classifier()
    optimizer = torch.optim.Adam(model.parameters())  # untrained-parameters
    for x, y in [*loader(*samples())] * 6:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
    return model


def case_head_replaced():
    model = classifier(classes=10)
    optimizer = torch.optim.Adam(model.parameters())
    model[-1] = nn.Sequential(nn.Dropout(), nn.Linear(32, 4))  # untrained-parameters
    return fit(model, loader(*samples()), optimizer)


def case_head_replaced_for_the_next_task():
    model = classifier()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    fit(model, loader(*samples()), optimizer)
    model[-1] = nn.Sequential(nn.Dropout(), nn.Linear(32, 4))  # untrained-parameters
    return fit(model, loader(*samples()), optimizer)


def case_model_made_anew_for_the_old_optimiser():
    model, batches = classifier(), loader(*samples())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)  # untrained-parameters
    fit(model, batches, optimizer)
    return fit(classifier(), batches, optimizer, epochs=6)


def case_best_copy_trains_on_with_the_old_optimiser():
    model, batches = classifier(), loader(*samples())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)  # untrained-parameters
    model = copy.deepcopy(fit(model, batches, optimizer))
    for inputs, targets in [*batches, *batches]:
        model.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    return model


def case_unfrozen_and_not_added():
    model, batches = classifier(), loader(*samples())
    model[0].requires_grad_(False)
    optimizer = torch.optim.Adam([one for one in model.parameters() if one.requires_grad], 0.01)  # untrained-parameters
    fit(model, batches, optimizer)
    return fit(model.requires_grad_(True), batches, optimizer)


def case_head_forgotten():
    body, head = classifier(classes=8), nn.Linear(8, 4)
    optimizer = torch.optim.Adam(body.parameters())  # untrained-parameters
    return fit(body, loader(*samples()), optimizer, lambda features, y: F.cross_entropy(head(features), y))


class InPlainList(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = [nn.Linear(16, 16) for _ in range(2)]
        self.out = nn.Linear(16, 4)

    def forward(self, x):
        for layer in self.hidden:
            x = layer(x).relu()  # untrained-parameters: layers_in_a_list
        return self.out(x)


def case_layers_in_a_list():
    return fit(InPlainList(), loader(*samples()))


class MakesLayerEachTime(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = classifier(classes=8)

    def forward(self, x):
        return nn.Linear(8, 4)(self.body(x))  # untrained-parameters: layer_made_in_forward


def case_layer_made_in_forward():
    return fit(MakesLayerEachTime(), loader(*samples()))


class Detaches(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = classifier(classes=8), nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.encoder(x).tanh().detach())  # untrained-parameters: detached


def case_detached():
    return fit(Detaches(), loader(*samples()))


def case_softmax_layer():
    model = nn.Sequential(classifier(), nn.Softmax(1))
    optimizer, criterion = torch.optim.Adam(model.parameters()), nn.CrossEntropyLoss()
    for x, y in loader(*samples()):
        probabilities = model(x)  # loss-input
        loss = criterion(probabilities.view(-1, 4), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model


def case_mean_of_probabilities():
    def loss(scores, y):
        return F.cross_entropy((scores.softmax(1) + (2 * scores).softmax(1)) / 2, y)  # loss-input

    return fit(classifier(), loader(*samples()), loss=loss)


def case_loss_arguments_swapped():
    def loss(logits, labels):
        return F.binary_cross_entropy_with_logits(labels.float(), logits[:, 0])  # loss-input

    return fit(classifier(classes=1), loader(*samples(classes=2)), loss=loss, epochs=1)


def case_labels_of_minus_one():
    def loss(logits, labels):
        return F.binary_cross_entropy_with_logits(logits[:, 0], 2.0 * labels - 1)  # loss-input

    return fit(classifier(classes=1), loader(*samples(classes=2)), loss=loss)


def case_sigmoid_twice():
    def loss(scores, y):
        chance = torch.sigmoid(scores).squeeze(1)  # loss-input
        return nn.BCEWithLogitsLoss()(chance, y.float())

    return fit(classifier(classes=1), loader(*samples(classes=2)), loss=loss)


def case_logits_to_nll():
    return fit(classifier(), loader(*samples()), loss=lambda scores, y: F.nll_loss(scores, y))  # loss-input


def case_probabilities_to_kl():
    def loss(scores, y):
        return F.kl_div(scores.softmax(1), F.one_hot(y, 4).float(), reduction="batchmean")  # loss-input

    return fit(classifier(), loader(*samples()), loss=loss)


def case_softmax_over_the_batch():
    return fit(classifier(), loader(*samples()), loss=lambda s, y: F.nll_loss(s.log_softmax(0), y))  # loss-input


def case_one_class():
    def loss(scores, y):
        return F.cross_entropy(scores, y.float()[:, None])  # loss-input

    return fit(classifier(classes=1), loader(*samples(classes=2)), loss=loss, epochs=4)


def case_logarithms_as_the_target_of_kl():
    def loss(scores, y):
        teacher = F.one_hot(y, 4).float().log_softmax(1)
        return F.kl_div(scores.log_softmax(1), teacher, reduction="none").nansum()  # loss-input

    return fit(classifier(), loader(*samples()), loss=loss, epochs=1)


def case_target_broadcasts():
    return fit(classifier(classes=1), loader(*samples()), loss=lambda s, y: F.mse_loss(s, y.float()))  # loss-input


def case_own_loss_broadcasts():
    return fit(classifier(classes=1), loader(*samples()), loss=lambda s, y: ((s - y) ** 2).mean())  # loss-input


def case_raw_pictures():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(30):
        pictures = torch.randint(256, (8, 8, 8, 3), dtype=torch.uint8)
        loss = F.cross_entropy(model(pictures.permute(0, 3, 1, 2).float()), torch.randint(4, (8,)))  # input-scale
        loss.backward()
        optimizer.step()
        model.zero_grad()
    return model


@torch.inference_mode()
def accuracy(model, x, y):
    model.eval()  # wrong-mode: stays_in_evaluation_mode
    return (model(x).argmax(1) == y).float().mean()


def case_stays_in_evaluation_mode():
    model, (x, y) = classifier(nn.BatchNorm1d(32)), samples()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        fit(model, loader(x[:512], y[:512]), optimizer, epochs=1)
        with torch.no_grad():
            accuracy(model, x[512:], y[512:])
    return model


def case_validates_first_and_never_switches_back():
    model, (x, y) = classifier(nn.Dropout()), samples()
    model.eval()  # wrong-mode
    with torch.no_grad():
        for rows, _ in loader(x[512:], y[512:]):
            model(rows)
    return fit(model, loader(x[:512], y[:512]))


def case_validates_in_training_mode():
    model, (x, y) = classifier(nn.Dropout()), samples()
    fit(model, loader(x[:512], y[:512]))
    for rows, _ in loader(x[512:], y[512:]):
        model(rows)  # wrong-mode
    return model


def case_tensors_in_training_mode():
    model, (x, y) = classifier(nn.Dropout()), samples()
    x_val = x[512:]
    fit(model, loader(x[:512], y[:512]))
    with torch.no_grad():
        model(x_val)  # wrong-mode
    return model


@torch.no_grad()
def estimate_loss(model, x, y):
    return F.cross_entropy(model(x), y)  # wrong-mode: estimates_in_training_mode


def case_estimates_in_training_mode():
    model, (x, y) = classifier(nn.Dropout()), samples()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(90):
        if step % 80 == 0:
            estimate_loss(model, x[512:], y[512:])
        fit(model, [(x[:32], y[:32])], optimizer, epochs=1)
    return model


class AlwaysDrops(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = classifier()

    def forward(self, x):
        return self.inner(F.dropout(x, 0.3))  # wrong-mode: functional_dropout


def case_functional_dropout():
    model, (x, y) = AlwaysDrops(), samples()
    fit(model, loader(x[:512], y[:512])).eval()
    with torch.no_grad():
        for rows, _ in loader(x[512:], y[512:]):
            model(rows)
    return model


def validate(model, batches):
    model.eval()
    with torch.no_grad():
        for rows, _ in batches:
            model(rows)
    model.train()
    return model


def case_oversampled_before_the_split():
    x, y = samples()
    valid = DataLoader(TensorDataset(x[400:], y[400:]), 32)  # validation-leak
    return validate(fit(classifier(), loader(x[:500], y[:500])), valid)


def case_leak_in_a_checkpoint():
    x, y = samples()
    best = classifier()
    best.load_state_dict(fit(classifier(), loader(x, y)).state_dict())
    test_loader = DataLoader(TensorDataset(x[:128], y[:128]), 32)  # validation-leak
    return validate(best, test_loader)


def case_leak_in_a_later_training():
    x, y = samples()
    fit(classifier(), loader(*samples()))
    val_loader = DataLoader(TensorDataset(x, y), 32)  # validation-leak
    return validate(fit(classifier(), loader(x, y)), val_loader)


class Drifting(Dataset):
    reads = 0

    def __init__(self):
        self.x, self.y = samples()

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        self.reads += 1
        return self.x[index] + 1e-4 * self.reads, self.y[index]


def case_overlapping_subsets():
    data = Drifting()
    others = DataLoader(Subset(data, torch.randperm(640)[:128]), 32)  # validation-leak
    return validate(fit(classifier(), DataLoader(Subset(data, torch.randperm(640)[:512]), 32, True)), others)


class Unsharded(IterableDataset):
    def __init__(self):
        self.x, self.y = samples(320)

    def __iter__(self):
        return zip(self.x, self.y, strict=True)


def case_every_worker_reads_everything():
    return fit(classifier(), DataLoader(Unsharded(), 32, **FORKED), epochs=1)  # unsharded-stream


def case_same_order_in_each_epoch():
    data = TensorDataset(*samples())
    return fit(classifier(), DataLoader(data, 32, sampler=DistributedSampler(data, 1, 0)))  # missing-set-epoch


def case_bad_target_from_workers():
    x, y = samples()
    y = y.float()[:, None]
    y[77] = torch.inf
    batches = DataLoader(TensorDataset(x, y), 32, shuffle=True, **FORKED)  # non-finite
    return fit(classifier(classes=1), batches, loss=F.mse_loss)


def case_bad_sample_after_many_steps():
    x, y = samples(6400)
    x[5000, 1] = torch.nan
    return fit(classifier(), DataLoader(TensorDataset(x, y), 32), epochs=1)  # non-finite


def case_log_of_zero():
    model = classifier()
    optimizer = torch.optim.Adam(model.parameters())
    for step, (x, y) in enumerate(loader(*samples())):
        chances = (model(x) * (1 if step < 8 else 1e4)).softmax(1)
        logarithms = torch.log(chances)  # non-finite
        loss = -(F.one_hot(y, 4) * logarithms).sum(1).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model


def _fit_in_order(loss, change=lambda x, y: None, count=640):
    """The targets are one float for each sample."""
    x, _ = samples(count)
    y = x[:, :1].abs()
    change(x, y)
    batches = DataLoader(TensorDataset(x, y), 32)  # non-finite: nan_masked_too_late
    return fit(classifier(classes=1), batches, loss=loss, epochs=1)


def case_nan_masked_too_late():
    return _fit_in_order(lambda out, y: ((out - y) ** 2).nanmean().sqrt(), lambda _, y: y[200].fill_(torch.nan))


def case_log_of_zero_beside_masked_targets():
    def change(_, y):
        y[[40, 200, 260]], y[270] = torch.nan, 0

    def loss(out, y):
        is_known = ~y.isnan()
        return (out[is_known] * y[is_known]).abs().log().square().mean()  # non-finite

    return _fit_in_order(loss, change)


def case_empty_mask():
    def loss(out, y):
        errors = (out - y) ** 2
        return errors[y > 0].mean()  # non-finite

    return _fit_in_order(loss, lambda _, y: y[224:256].zero_())


def case_deviation_of_one_sample():
    def loss(out, y):
        spread = out.std(0)  # non-finite
        return F.mse_loss(out, y) + F.relu(1 - spread).mean()

    return _fit_in_order(loss, count=321)


def case_bad_weight_of_a_loss():
    def loss(out, y):
        advantages = (y - y.mean()) / y.std()
        return (out.sigmoid() * advantages).mean()  # non-finite

    return _fit_in_order(loss, lambda _, y: y[224:256].zero_())


def case_minus_infinity_in_the_data():
    x, y = samples()
    x[200, 1] = -torch.inf
    return fit(classifier(), DataLoader(TensorDataset(x, y), 32), epochs=1)  # non-finite


def case_entropy_of_masked_actions():
    def loss(scores, y):
        logarithms = scores.masked_fill(y[:, None] * torch.arange(4) == 9, -torch.inf).log_softmax(1)
        terms = logarithms.exp() * logarithms  # non-finite
        return terms.mean()

    x, y = samples(classes=3)
    y[300] = 3
    return fit(classifier(), loader(x, y, shuffle=False), loss=loss, epochs=1)


def case_transcript_too_long():
    def loss(scores, y):
        logarithms = scores.view(8, 4, 4).log_softmax(2)
        return F.ctc_loss(logarithms, torch.ones(4, 9).long(), [8] * 4, [9 if 3 in y else 2] * 4)  # non-finite

    x, y = samples(classes=3)
    y[300] = 3
    return fit(classifier(), loader(x, y, shuffle=False), loss=loss, epochs=1)


class Normalises(nn.Module):
    def forward(self, x):
        return x / x.sum(1, keepdim=True)  # non-finite: division_in_a_module


def case_division_in_a_module():
    x, y = samples()
    x[300] = 0
    model = nn.Sequential(nn.Linear(16, 32, bias=False), nn.ReLU(), Normalises(), nn.Linear(32, 4))
    return fit(model, loader(x, y, shuffle=False))


def case_root_of_zero():
    def loss(scores, y):
        squares = ((scores - F.one_hot(y, 4)) ** 2).sum(1) * (y != 3)
        return squares.sqrt().mean()  # non-finite

    x, y = samples(classes=3)
    y[300] = 3
    return fit(classifier(), loader(x, y, shuffle=False), loss=loss)


def case_adam_in_half_precision():
    model, (x, y) = classifier().half(), samples()
    optimizer = torch.optim.Adam(model.parameters())
    for inputs, targets in loader(x.half(), y):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()  # non-finite
        optimizer.step()
    return model


def case_rate_too_high():
    model, (x, _) = classifier(classes=1), samples()
    optimizer = torch.optim.SGD(model.parameters(), 3)
    for _ in range(30):
        loss = F.mse_loss(model(x), x.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()  # non-finite
        optimizer.step()
    return model


def case_bad_tensor_under_checkpointing():
    model, (x, y) = classifier(nn.BatchNorm1d(32)), samples()
    optimizer = torch.optim.Adam(model.parameters())
    x[200, 3] = torch.nan
    for rows, labels in DataLoader(TensorDataset(x, y), 32):  # non-finite
        optimizer.zero_grad()
        F.cross_entropy(checkpoint(model, rows, use_reentrant=False), labels).backward()
        optimizer.step()
    return model


def case_nan_hidden_by_checkpointing():
    model, (x, y) = (
        nn.Sequential(nn.Linear(16, 16, bias=False), Normalises(), classifier(nn.BatchNorm1d(32))),
        samples(),
    )
    optimizer = torch.optim.Adam(model.parameters())
    x[200] = 0
    for start in range(0, 640, 32):
        scores = checkpoint(model, x[start : start + 32], use_reentrant=False)
        optimizer.zero_grad()
        F.cross_entropy(scores, y[start : start + 32]).backward()  # non-finite
        optimizer.step()
    return model


def case_bad_tensor_without_a_loader():
    model, (x, y) = classifier(), samples()
    optimizer = torch.optim.Adam(model.parameters())
    x[200, 3] = torch.nan
    for start in range(0, 640, 32):
        scores = model(x[start : start + 32])  # non-finite
        optimizer.zero_grad()
        F.cross_entropy(scores, y[start : start + 32]).backward()
        optimizer.step()
    return model


def case_raw_prices_as_targets():
    model, x = classifier(classes=1), torch.randn(640, 16)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for rows, prices in loader(x, 2e5 + 5e4 * x[:, :1]):
        optimizer.zero_grad()
        F.mse_loss(model(rows), prices).backward()  # non-finite
        optimizer.step()
    return model


if __name__ == "__main__":
    run_cases(globals())
