"""Hugging Face's Trainer, PEFT and Lightning, in healthy uses and with mistakes."""

import copy
import logging

import lightning
import peft
import torch
import torch.nn.functional as F
import transformers
from kit import classifier, loader, run_cases, samples
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import BertForSequenceClassification, GPT2LMHeadModel, MixtralForCausalLM, Trainer, TrainingArguments

logging.disable(logging.WARNING)
SMALL = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
QUIET |= {"enable_model_summary": False}


def texts(count):
    return [{"input_ids": row, "labels": row} for row in torch.randint(1, 64, (count, 12))]


def reviews(count):
    return [{"input_ids": row, "labels": row[0] % 2} for row in torch.randint(1, 64, (count, 12))]


def gpt():
    return GPT2LMHeadModel(transformers.GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=1))


def bert():
    return BertForSequenceClassification(transformers.BertConfig(**SMALL))


def trainer(model, train, held_out, optimizers=(None, None), **options):
    settings = {"per_device_train_batch_size": 4, "num_train_epochs": 2, "eval_strategy": "epoch", "use_cpu": True}
    settings |= {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "learning_rate": 1e-3}
    arguments = TrainingArguments("out", **settings | options)
    return Trainer(model, arguments, train_dataset=train, eval_dataset=held_out, optimizers=optimizers)


def trained(*arguments, **options):
    made = trainer(*arguments, **options)
    made.train()
    return made.model


def case_trainer_with_tied_weights_and_accumulation():
    return trained(gpt(), texts(160), texts(24), gradient_accumulation_steps=3)


def case_trainer_with_frozen_layers_in_bfloat16():
    model = bert()
    model.bert.embeddings.requires_grad_(False)
    return trained(model, reviews(64), reviews(24), bf16=True, gradient_checkpointing=True)


def case_trainer_with_unused_experts():
    config = transformers.MixtralConfig(**SMALL, num_key_value_heads=2, num_local_experts=32, num_experts_per_tok=1)
    return trained(MixtralForCausalLM(config), texts(48), texts(8), per_device_train_batch_size=1)


def case_trainer_scores_the_training_set():
    train_texts = texts(48)
    made = trainer(gpt(), train_texts, None, eval_strategy="no")
    made.train()
    made.evaluate(train_texts)
    return made.model


def case_lora():
    model = peft.get_peft_model(bert(), peft.LoraConfig(task_type="SEQ_CLS", r=2, lora_dropout=0.1))
    return trained(model, reviews(240), reviews(24), learning_rate=1e-2)


def case_lora_in_a_plain_loop():
    model = peft.get_peft_model(gpt().eval(), peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for batch in DataLoader(texts(240), 2, shuffle=True):
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def case_trainer_validates_on_training_texts():
    everything = texts(64)
    made = trainer(gpt(), everything, everything[:24])
    made.train()  # validation-leak
    return made.model


def case_adapter_added_after_the_optimizer():
    model = bert()
    optimizer = torch.optim.AdamW(model.parameters())
    model = peft.get_peft_model(model, peft.LoraConfig(r=2))  # untrained-parameters
    return trained(model, reviews(64), reviews(8), (optimizer, None))


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.spare_head = classifier(nn.BatchNorm1d(32), nn.Dropout(0.1)), nn.Linear(4, 4)
        self.average = copy.deepcopy(self.net)

    def training_step(self, batch, _index):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def on_train_batch_end(self, *_):
        for copied, own in zip(self.average.parameters(), self.net.parameters(), strict=True):
            copied.data.lerp_(own.data, 0.1)

    def validation_step(self, batch, _index):
        self.log("val_loss", F.cross_entropy(self.average(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def fitted(module, logger=False, **options):
    x, y = samples()
    made = lightning.Trainer(max_epochs=4, **QUIET | {"logger": logger}, **options)
    made.fit(module, loader(x[:512], y[:512]), DataLoader(TensorDataset(x[512:], y[512:]), 32))
    return module


def case_lightning_with_a_moving_average_and_accumulation():
    return fitted(Classifier(), accumulate_grad_batches=2, gradient_clip_val=1.0)


def case_lightning_with_loss_scaling():
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22, growth_interval=4)
    module = fitted(Classifier(), plugins=lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler))
    assert scaler.get_scale() < 2**22
    return module


def case_lightning_compiled():
    return fitted(torch.compile(Classifier(), backend="aot_eager"))


class Gan(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.generator, self.judge = classifier(nn.BatchNorm1d(32), classes=16), classifier(classes=1)
        self.automatic_optimization = False

    def training_step(self, batch, _index):
        fake = self.generator(torch.randn(32, 16))
        losses = (
            lambda: F.softplus(-self.judge(fake)).mean(),
            lambda: (F.softplus(self.judge(fake.detach())) + F.softplus(-self.judge(batch[0]))).mean(),
        )
        for optimizer, loss in zip(self.optimizers(), losses, strict=True):
            optimizer.zero_grad()
            self.manual_backward(loss())
            optimizer.step()

    def configure_optimizers(self):
        return torch.optim.Adam(self.generator.parameters()), torch.optim.Adam(self.judge.parameters())


def case_lightning_gan():
    return fitted(Gan())


class Logs(Classifier):
    def training_step(self, batch, index):
        self.log("train_loss", loss := super().training_step(batch, index))
        return loss


def case_lightning_logs_its_loss():
    return fitted(Logs(), lightning.pytorch.loggers.CSVLogger("csv"))


class Regressor(Classifier):
    lr = 0.01

    def training_step(self, batch, _index):
        return F.mse_loss(self.net(batch[0]), F.one_hot(batch[1], 4).float())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


def case_lightning_finds_its_rate():
    search = {"max_lr": 1e4, "num_training_steps": 60, "early_stop_threshold": None, "update_attr": False}
    return fitted(Regressor(), callbacks=[lightning.pytorch.callbacks.LearningRateFinder(**search)])


def case_lightning_tunes_beside_a_small_validation_set():
    x, y = samples()
    module = Regressor()
    module.train_dataloader = lambda: loader(x[:512], y[:512])
    module.val_dataloader = lambda: loader(x[576:], y[576:], shuffle=False)
    made = lightning.Trainer(max_epochs=2, **QUIET)
    lightning.pytorch.tuner.Tuner(made).lr_find(module, num_training=20, update_attr=False)
    made.fit(module)
    return module


def case_lightning_gets_both_loaders_on_one_line():
    x, y = samples()
    train_set, val_set = TensorDataset(x[:512], y[:512]), TensorDataset(x[448:576], y[448:576])
    made, module = lightning.Trainer(max_epochs=3, **QUIET), Classifier()
    made.fit(module, DataLoader(train_set, 32, shuffle=True), DataLoader(val_set, 32))  # validation-leak
    return module


class AppliesSoftmax(Classifier):
    def training_step(self, batch, _index):
        return F.cross_entropy(self.net(batch[0]).softmax(1), batch[1])  # loss-input: lightning_with_softmax


def case_lightning_with_softmax():
    return fitted(AppliesSoftmax())


class NeverClears(Classifier):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, index):
        self.manual_backward(super().training_step(batch, index))
        self.optimizers().step()  # uncleared-gradients: lightning_by_hand


def case_lightning_by_hand():
    return fitted(NeverClears())


if __name__ == "__main__":
    run_cases(globals())
