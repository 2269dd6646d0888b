"""Patterns that are deliberate, such as blowing up or detaching, each beside the mistake that it resembles."""

import contextlib
import copy
import itertools

import torch
import torch.nn.functional as F
from kit import classifier, fit, loader, run_cases, samples
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader, Subset, TensorDataset


def regression():
    x, _ = samples()
    return classifier(classes=1), x, x[:, :4].mean(1, keepdim=True)


def sweep(model, x, y, schedule, steps=100, stops_at=None):
    for rows, targets in itertools.islice(itertools.cycle(loader(x, y)), steps):
        schedule.optimizer.zero_grad()
        loss = F.mse_loss(model(rows), targets)
        loss.backward()  # non-finite: warm_up_overflows
        schedule.optimizer.step()
        schedule.step()
        if stops_at and not loss < stops_at:
            return model
    assert not loss.isfinite()
    return model


def searched(make_schedule, momentum=0.0, **options):
    """Only the weights are restored."""
    model, x, y = regression()
    optimizer, weights = torch.optim.SGD(model.parameters(), 1e-6, momentum), copy.deepcopy(model.state_dict())
    sweep(model, x, y, make_schedule(optimizer), **options).load_state_dict(weights)
    optimizer.param_groups[0]["lr"] = 0.01
    return model, optimizer, x, y


def exponential(optimizer):
    return ExponentialLR(optimizer, 1.2)


def linear(optimizer):
    return LambdaLR(optimizer, lambda step: 1e4 * (step + 1))


def trained(model, optimizer, x, y):
    for rows, targets in [*loader(x, y)] * 2:
        optimizer.zero_grad()
        F.mse_loss(model(rows), targets).backward()  # non-finite: search_that_keeps_its_momentum
        optimizer.step()
    return model


def case_search_by_a_scheduler():
    return trained(*searched(exponential))


def case_search_by_epochs():
    return trained(*searched(lambda optimizer: LambdaLR(optimizer, lambda step: 10 ** (step // 20)), steps=160))


def case_linear_search_that_stops_when_the_loss_is_large():
    return trained(*searched(linear, stops_at=1e3))


def case_linear_search_that_stops_at_infinity():
    return trained(*searched(linear, stops_at=torch.inf))


def case_nothing_but_a_search():
    return searched(exponential)[0]


def case_search_that_keeps_its_momentum():
    return trained(*searched(exponential, momentum=0.9))


def case_search_without_restoring():
    model, (x, y) = classifier(classes=1), regression()[1:]
    optimizer = torch.optim.SGD(model.parameters())
    for rate in [*torch.logspace(-6, 2, 100).tolist(), *[0.01] * 5]:
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        F.mse_loss(model(x), y).backward()  # non-finite
        optimizer.step()
    return model


def case_bad_sample_after_a_search():
    model, optimizer, x, y = searched(exponential)
    x[200, 3] = torch.nan
    return fit(model, DataLoader(TensorDataset(x, y), 32), optimizer, F.mse_loss)  # non-finite


def case_warm_up_overflows():
    model, x, y = regression()
    return sweep(model, x, y, linear(torch.optim.SGD(model.parameters(), 1e-6)))


def case_root_of_a_negative_number_after_a_search():
    model, optimizer, x, y = searched(exponential)
    fit(model, [(x, y)], optimizer, F.mse_loss, epochs=1).zero_grad()
    (model(x) - y).sqrt().mean().backward()  # non-finite
    optimizer.step()
    return model


def case_schedule_multiplies_by_mistake():
    model, x, y = regression()
    schedule = ExponentialLR(torch.optim.SGD(model.parameters(), 1e-3), 1.2)
    for _ in range(130):
        model.zero_grad()
        F.mse_loss(model(x), y).backward()  # non-finite
        schedule.optimizer.step()
        schedule.step()
    return model


def case_linear_search_known_by_its_name():
    def find_lr(model, x, y):
        return sweep(model, x, y, linear(torch.optim.SGD(model.parameters(), 1e-6)))

    return find_lr(*regression())


def case_decay_after_an_exponential_warm_up():
    model, batches = classifier(), [samples()] * 20
    optimizer = torch.optim.SGD(model.parameters())
    for rate in (1e-4, 1e-3, 0.01, 0.1, 0.1, 0.01):
        optimizer.param_groups[0]["lr"] = rate
        fit(model, batches, optimizer, epochs=1)
    return model


def trials(reset, batches=None, *, has_new_optimizer=False):
    model, batches = classifier(), batches or loader(*samples())
    optimizer, first = torch.optim.Adam(model.parameters(), 0.01), copy.deepcopy(model.state_dict())
    reset(fit(model, batches, optimizer, epochs=10), first)
    return fit(model, batches, None if has_new_optimizer else optimizer)


def case_weights_loaded_for_each_trial():
    return trials(nn.Module.load_state_dict)


def case_layers_reset_without_a_loader():
    return trials(lambda model, _: [layer.reset_parameters() for layer in model[::2]], [samples()] * 20)


def case_weights_drawn_through_data():
    return trials(lambda model, _: [layer.weight.data.normal_(0, 0.02) for layer in model[::2]])


def case_lottery_ticket_with_a_new_optimiser():
    def rewind(model, first):
        for name, weight in model.named_parameters():
            weight.data = first[name] * (weight.abs() > weight.abs().median())

    return trials(rewind, [samples()] * 20, has_new_optimizer=True)


def case_one_task_after_another():
    model = classifier()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for epochs in (10, 2):
        fit(model, loader(*samples()), optimizer, epochs=epochs)
    return model


def in_stages(change):
    """Nothing but the loss shows what `change` did between two stages."""
    model, data = classifier(), [samples()]
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(3):
        for _ in range(300):
            rows = torch.randint(640, (32,))
            fit(model, [(data[0][0][rows], data[0][1][rows])], optimizer, epochs=1)
        change(model, data)
    return model


def case_tasks_without_a_loader():
    return in_stages(lambda _, data: data.insert(0, samples()))


def case_weights_drawn_through_data_without_a_loader():
    return in_stages(lambda model, _: [layer.weight.data.normal_(0, 0.1) for layer in model[::2]])


def case_averaged_weights_swapped_in():
    model, batches = classifier(), loader(*samples())
    optimizer, average = torch.optim.Adam(model.parameters(), 0.01), copy.deepcopy(model.state_dict())
    for _ in range(10):
        own = copy.deepcopy(fit(model, batches, optimizer, epochs=1).state_dict())
        model.load_state_dict(average := {name: one.lerp(own[name], 0.5) for name, one in average.items()})
        model.load_state_dict(own)
    return model


def with_second_head(weight_in, *, joins_at=None, is_in_graph=True):
    body, head, second, batches = classifier(classes=16), nn.Linear(16, 4), nn.Linear(16, 16), loader(*samples())
    optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], 0.01)  # untrained-parameters: never_joins
    for epoch in range(12):
        if epoch == joins_at:
            optimizer.add_param_group({"params": second.parameters()})
        for x, y in batches:
            loss = F.cross_entropy(head(features := body(x)), y)
            if weight_in(epoch) or is_in_graph:
                loss += weight_in(epoch) * F.mse_loss(second(features), 2 * torch.randn_like(x))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return body


def case_term_joins_late():
    return with_second_head(lambda epoch: epoch >= 6, joins_at=0, is_in_graph=False)


def case_head_joins_the_loss_and_the_optimiser_late():
    return with_second_head(lambda epoch: epoch >= 6, joins_at=6)


def case_term_is_annealed():
    return with_second_head(lambda epoch: max(0, epoch - 3) / 8, joins_at=0)


def case_never_joins():
    return with_second_head(lambda _: 0.1)


def with_dropout(predict):
    x, y = samples()
    model = fit(classifier(nn.Dropout()), loader(x[:512], y[:512]))
    with torch.no_grad():
        predict(model, x[512:], loader(x[512:], y[512:]))
    return model


def case_each_batch_is_sampled():
    return with_dropout(lambda model, _, test_loader: [model(x.clone()) for x, _ in test_loader for _ in range(5)])


def case_the_loader_is_sampled():
    return with_dropout(lambda model, _, test_loader: [model(x) for _ in range(5) for x, _ in test_loader])


def case_a_tensor_is_sampled():
    return with_dropout(lambda model, x_test, _: [model(x_test[:64]).softmax(1) for _ in range(5)])


def case_copies_of_a_batch_are_sampled():
    def predict_with_uncertainty(model, x_test, _):
        return model(x_test.repeat(5, 1))

    return with_dropout(predict_with_uncertainty)


def case_slices_in_training_mode():
    return with_dropout(lambda model, x_test, _: [model(x) for x in x_test.split(16)])  # wrong-mode


def case_forecast_in_training_mode():
    x, _ = samples()
    model = fit(classifier(nn.Dropout(), classes=16), loader(x[:512], x[:512]), loss=F.mse_loss)
    val_loader = loader(x[512:])
    with torch.no_grad():
        for (state,) in val_loader:
            for _ in range(6):
                state = model(state)  # wrong-mode
    return model


def folds(reset, model=None, *, validates_first=False):
    data, model, fold = TensorDataset(*samples()), model or classifier(), torch.arange(640) % 3
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for number in range(2):
        reset(model.train())
        rest, held = (Subset(data, one.nonzero()[:, 0]) for one in (fold != number, fold == number))
        val_loader = DataLoader(held, 32)  # validation-leak: folds_without_a_reset
        for epochs in (0, 2) if validates_first else (2,):
            fit(model.train(), DataLoader(rest, 32, shuffle=True), optimizer, epochs=epochs).eval()
            with torch.no_grad():
                for rows, _ in val_loader:
                    model(rows)
    return model


def case_folds_without_a_reset():
    return folds(lambda _: None)


def case_folds_with_one_optimiser_and_weights_drawn_through_data():
    return folds(lambda model: [layer.weight.data.normal_(0, 0.1) for layer in model[::2]])


def case_folds_that_validate_the_weights_just_drawn():
    return folds(lambda model: [layer.weight.data.normal_(0, 0.1) for layer in model[::2]], validates_first=True)


class Members(nn.ModuleList):
    fold = -1

    def forward(self, rows):
        return self[self.fold](rows)


def case_a_member_for_each_fold():
    return folds(lambda model: setattr(model, "fold", model.fold + 1), Members([classifier(), classifier()]))


def case_pretraining_has_its_own_split():
    def train(model, rest, val_loader, loss):
        fit(model.train(), DataLoader(rest, 32, shuffle=True), loss=loss).eval()
        with torch.no_grad():
            for rows, _ in val_loader:
                model(rows)
        return model

    model, (x, y) = classifier(classes=16), samples()
    val_loader = loader(x[:128], x[:128])
    train(model, TensorDataset(x[128:], x[128:]), val_loader, F.mse_loss)
    val_loader = loader(x[512:], y[512:])
    return train(model, TensorDataset(x[:512], y[:512]), val_loader, F.cross_entropy)


def case_window_moves_forward():
    data, model = TensorDataset(*samples()), classifier()
    for end in (256, 384, 512):
        val_loader = DataLoader(Subset(data, range(end, end + 128)), 32)
        fit(model.train(), DataLoader(Subset(data, range(end)), 32, shuffle=True)).eval()
        with torch.no_grad():
            for rows, _ in val_loader:
                model(rows)
    return model


def case_batch_norm_frozen_beside_a_metric_without_gradients():
    model, batches = classifier(nn.BatchNorm1d(32)), loader(*samples())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        model.train()
        model[1].eval()
        for rows, labels in batches:
            scores = model(rows)
            with torch.no_grad():
                scores.argmax(1).eq(labels).sum()
            optimizer.zero_grad()
            F.cross_entropy(scores, labels).backward()
            optimizer.step()
    return model


def case_backbone_frozen_in_a_later_epoch_beside_a_teacher():
    model = nn.Sequential(classifier(nn.Dropout(), classes=16), classifier())
    teacher, batches = classifier().eval(), loader(*samples())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for epoch in range(3):
        model[0].train(epoch == 0)
        for rows, _ in batches:
            with torch.no_grad():
                targets = teacher(rows)
            optimizer.zero_grad()
            F.mse_loss(model(rows), targets).backward()
            optimizer.step()
    return model


def case_part_stays_in_evaluation_mode_after_a_validation_set():
    model = nn.Sequential(classifier(nn.Dropout(), classes=16), classifier())
    optimizer, (x, y) = torch.optim.Adam(model.parameters(), 0.01), samples()
    batches, val_loader = loader(x[:512], y[:512]), loader(x[512:], y[512:], shuffle=False)
    for _ in range(3):
        fit(model, batches, optimizer, epochs=1)
        model[0].eval()  # wrong-mode
        with torch.no_grad():
            for rows, _ in val_loader:
                model(rows)
    return model


def case_validation_in_a_function_that_always_calls_train():
    def run_epoch(batches, is_training):
        model.train()
        for rows, labels in batches:
            with torch.set_grad_enabled(is_training):
                loss = F.cross_entropy(model(rows), labels)
            if is_training:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

    model, (x, y) = classifier(nn.Dropout()), samples()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    batches, val_loader = loader(x[:512], y[:512]), loader(x[512:], y[512:], shuffle=False)
    for _ in range(3):
        run_epoch(batches, True)
        run_epoch(val_loader, False)
    return model


def case_discriminator_trains_alone_at_first():
    generator, judge = classifier(classes=16), classifier(classes=1)
    first, second = torch.optim.Adam(judge.parameters()), torch.optim.Adam(generator.parameters())
    for step, (real, _) in enumerate([*loader(*samples())] * 3):
        fake = generator(torch.randn(32, 16))
        first.zero_grad()
        (F.softplus(judge(fake.detach())) + F.softplus(-judge(real))).mean().backward()
        first.step()
        if step >= 40:
            second.zero_grad()
            F.softplus(-judge(fake)).mean().backward()
            second.step()
    return generator


def case_generator_detached_in_its_own_turn():
    generator, judge = classifier(classes=16), classifier(classes=1)
    first, second = torch.optim.Adam(judge.parameters()), torch.optim.Adam(generator.parameters())
    for real, _ in loader(*samples()):
        fake = generator(torch.randn(32, 16))
        first.zero_grad()
        (F.softplus(judge(fake.detach())) + F.softplus(-judge(real))).mean().backward()
        first.step()
        second.zero_grad()
        F.softplus(-judge(fake.detach())).mean().backward()  # untrained-parameters
        second.step()
    return generator


def case_generator_detached_in_a_turn_that_comes_later():
    generator, judge = classifier(classes=16), classifier(classes=1)
    first, second = torch.optim.Adam(judge.parameters()), torch.optim.Adam(generator.parameters())
    for step, (real, _) in enumerate([*loader(*samples())] * 2):
        fake = generator(torch.randn(32, 16)).detach()
        first.zero_grad()
        (F.softplus(judge(fake)) + F.softplus(-judge(real))).mean().backward()
        first.step()
        if step % 5 == 4:
            second.zero_grad()
            F.softplus(-judge(fake)).mean().backward()
            second.step()  # untrained-parameters
    return generator


def case_encoder_with_its_own_optimiser_is_detached():
    encoder, decoder = classifier(classes=16), classifier()
    optimizers = torch.optim.Adam(decoder.parameters()), torch.optim.Adam(encoder.parameters())
    for rows, labels in [*loader(*samples())] * 2:
        decoder.zero_grad()
        code = encoder(rows).detach()  # untrained-parameters
        F.cross_entropy(decoder(code), labels).backward()
        for optimizer in optimizers:
            optimizer.step()
    return decoder


def case_label_probability_beside_a_cross_entropy():
    def loss(scores, labels):
        return F.cross_entropy(scores, labels) + 1 + F.nll_loss(scores.softmax(1), labels)

    return fit(classifier(), loader(*samples()), loss=loss)


class CountsOperators(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        self.count += 1
        return operator(*args, **kwargs or {})


def case_operators_are_counted_in_some_steps():
    model, (x, y) = classifier(), samples()
    optimizer, counter = torch.optim.Adam(model.parameters(), 0.01), CountsOperators()
    for step in range(45):
        with counter if step < 14 or step > 30 else contextlib.nullcontext():
            fit(model, [(x, y)], optimizer, epochs=1)
    model.register_buffer("operators", torch.tensor(counter.count))
    return model


def case_times_into_a_frozen_encoder():
    model = nn.Sequential(nn.Linear(1, 16).requires_grad_(False), nn.Hardtanh(), nn.Linear(16, 1))
    times = 1000 * torch.rand(640, 1)
    return fit(model, loader(times, times / 1000), loss=F.mse_loss)


if __name__ == "__main__":
    run_cases(globals())
