"""HiCI's equations, loop by loop, in NumPy's float64. It reads only a model's weights."""

import math

import numpy as np


def softmax(scores):
    powers = np.exp(np.array(scores) - max(scores))
    return powers / powers.sum()


def weighted(query, keys, values):
    shares = softmax([query @ key / math.sqrt(len(query)) for key in keys])
    return sum(share * value for share, value in zip(shares, values, strict=True))


class Equations:
    def __init__(self, model):
        self.s = model._settings()
        self.w = {name: x.double().numpy() for name, x in model.state_dict().items()}

    def linear(self, name, x):
        if f"{name}.base_layer.weight" in self.w:  # LoRA, with alpha twice the rank
            low = self.linear(f"{name}.lora_A.default", x)
            return self.linear(f"{name}.base_layer", x) + 2 * self.linear(
                f"{name}.lora_B.default", low
            )
        return self.w[f"{name}.weight"] @ x + self.w.get(f"{name}.bias", 0)

    def rms(self, name, x):
        if f"{name}.weight" not in self.w:
            return x
        return x / math.sqrt((x * x).mean() + self.s["norm_eps"]) * self.w[f"{name}.weight"]

    def layer_norm(self, name, x):
        x = (x - x.mean()) / math.sqrt(x.var() + 1e-5)
        return x * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def read(self, name, vectors):
        def split(part, x):
            return np.split(self.linear(f"{name}.{part}", x), self.s["slot_heads"])

        keys, values = ([split(part, x) for x in vectors] for part in ("key", "value"))
        found = []
        for slot in self.w[f"{name}.slots"]:
            heads = [
                weighted(query, [key[h] for key in keys], [value[h] for value in values])
                for h, query in enumerate(split("query", slot))
            ]
            found.append(self.linear(f"{name}.output", np.concatenate(heads)))
        return found

    def integrate(self, name, local):
        local = np.array(local)
        mean = local.mean(0)
        unit = mean / max(np.linalg.norm(mean), 1e-6)
        compressed = []
        for z in mean, local.max(0), local.min(0), np.maximum(local.std(0), 1e-6), unit:
            z = self.layer_norm(f"{name}.compress.1", self.linear(f"{name}.compress.0", z))
            z = self.layer_norm(f"{name}.compress.3", self.linear(f"{name}.compress.2", z))
            compressed.append(z)
        gate = math.log1p(math.exp(self.w[f"{name}.gate"][0]))
        chosen = self.read(f"{name}.select", compressed)
        return [gate * self.linear(f"{name}.expand", x) for x in chosen]

    def prefix(self, layer, segments, i):
        s, name = self.s, f"_summarisers.{layer}"
        own = i - 1 if s["form"] in ("gated", "shifted") else i
        if s["prefix"] == "none" or own < 0:
            return []
        covered = segments if s["form"] == "whole" else segments[: own + 1]
        local = [self.read(f"{name}.construct", segment) for segment in covered]
        if s["prefix"] == "local":
            return local[own]
        overall = self.integrate(f"{name}.integrate", [x for slots in local for x in slots])
        return overall if s["prefix"] == "global" else overall + local[own]

    def rotate(self, x, t):
        s, half, turned = self.s, len(x) // 2, x.copy()
        restarts = s["positions"] == "segment" and s["form"] != "gated"
        position = (t % s["segment"] if restarts else t) / s["interpolation"]
        for j in range(half):
            angle = position * s["rope_base"] ** (-j / half)
            turned[j] = x[j] * math.cos(angle) - x[j + half] * math.sin(angle)
            turned[j + half] = x[j + half] * math.cos(angle) + x[j] * math.sin(angle)
        return turned

    def heads(self, name, letter, x, t=None):
        """Only tokens, which have a place `t`, are normalised and rotated."""
        parts = self.linear(f"{name}.{letter}_proj", x).reshape(-1, self.s["head_width"])
        if t is None:
            return parts
        return [self.rotate(self.rms(f"{name}.{letter}_norm", part), t) for part in parts]

    def attend(self, layer, inputs):
        name, size = f"backbone.model.layers.{layer}.self_attn", self.s["segment"]
        group = self.s["heads"] // self.s["kv_heads"]
        segments = [inputs[first : first + size] for first in range(0, len(inputs), size)]
        for i, segment in enumerate(segments):
            slots = self.prefix(layer, segments, i)
            keys, values = ([self.heads(name, letter, x) for x in slots] for letter in "kv")
            for t, x in enumerate(segment, i * size):
                keys.append(self.heads(name, "k", x, t))
                values.append(self.heads(name, "v", x))
                found = [
                    weighted(query, [k[h // group] for k in keys], [v[h // group] for v in values])
                    for h, query in enumerate(self.heads(name, "q", x, t))
                ]
                yield self.linear(f"{name}.o_proj", np.concatenate(found))

    def attend_gated(self, layer, inputs):
        """The visible tokens are numbered from 0, whatever their places in the text."""
        name, size = f"backbone.model.layers.{layer}.self_attn", self.s["segment"]
        group = self.s["heads"] // self.s["kv_heads"]
        segments = [inputs[first : first + size] for first in range(0, len(inputs), size)]

        def read(queries, keys, values):
            return np.array(
                [
                    weighted(query, [k[h // group] for k in keys], [v[h // group] for v in values])
                    for h, query in enumerate(queries)
                ]
            )

        for t, x in enumerate(inputs):
            seen = [inputs[u] for u in range(t + 1) if u == 0 or u // size >= t // size - 1]
            keys = [self.heads(name, "k", y, place) for place, y in enumerate(seen)]
            values = [self.heads(name, "v", y) for y in seen]
            found = read(self.heads(name, "q", x, len(seen) - 1), keys, values)
            if slots := self.prefix(layer, segments, t // size):
                keys, values = ([self.heads(name, letter, y) for y in slots] for letter in "kv")
                gates = self.w[f"_summarisers.{layer}.head_gates"]
                found += gates[:, None] * read(self.heads(name, "q", x, 0), keys, values)
            yield self.linear(f"{name}.o_proj", found.ravel())

    def logits(self, ids):
        states = [self.w["backbone.model.embed_tokens.weight"][i] for i in ids]
        attend = self.attend_gated if self.s["form"] == "gated" else self.attend
        for layer in range(self.s["layers"]):
            name = f"backbone.model.layers.{layer}"
            inputs = [self.rms(f"{name}.input_layernorm", x) for x in states]
            for t, read in enumerate(attend(layer, inputs)):
                x = self.rms(f"{name}.post_attention_layernorm", states[t] + read)
                gate, up = (self.linear(f"{name}.mlp.{part}_proj", x) for part in ("gate", "up"))
                fed = self.linear(f"{name}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
                states[t] = states[t] + read + fed
        last = (self.rms("backbone.model.norm", x) for x in states)
        return np.array([self.linear("backbone.lm_head", x) for x in last])
