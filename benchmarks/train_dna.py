"""Trains a small causal model of DNA on one core, and saves it as a Hugging Face folder.

python benchmarks/train_dna.py GENES.fasta... -o FOLDER [--tokens nucleotide|kmer|bpe]
"""

import argparse
import math
import os
import random
import time
from itertools import product

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.utils.logging import disable_progress_bar

import fstlm
from fstlm.corpus.fasta import read_fasta

BASES = "ACGT"
SPECIAL = ["<s>", "</s>"]
BOS, EOS = range(2)
POSITIONS = 2048
BATCH_TOKENS = 1024
IGNORED = -100  # the label that cross_entropy skips


def kmer_tokenizer(k: int) -> Tokenizer:
    """Single bases spell what is left after the last whole k-mer."""
    tokens = dict.fromkeys([*SPECIAL, *BASES, *map("".join, product(BASES, repeat=k))])
    vocabulary = {token: i for i, token in enumerate(tokens)}
    # Unlike WordLevel, BPE needs no unknown token to get past other letters.
    tokenizer = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(f".{{{k}}}|."), "isolated")
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def bpe_tokenizer(genes: list[str], size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=SPECIAL, initial_alphabet=list(BASES), show_progress=False
    )
    tokenizer.train_from_iterator(genes, trainer)
    return tokenizer


def batches(tokenizer: Tokenizer, genes: list[str]) -> list[torch.Tensor]:
    """Whole genes of like length, so that the model learns how one starts and ends."""
    rows = [[BOS, *found.ids, EOS] for found in tokenizer.encode_batch(genes)]
    groups: list[list[torch.Tensor]] = [[]]
    for row in sorted(rows, key=len):
        if groups[-1] and (len(groups[-1]) + 1) * len(row) > BATCH_TOKENS:
            groups.append([])
        groups[-1].append(torch.tensor(row[:POSITIONS]))
    return [torch.nn.utils.rnn.pad_sequence(group, True, IGNORED) for group in groups]


def nats(model: LlamaForCausalLM, batch: torch.Tensor) -> torch.Tensor:
    logits = model(input_ids=batch[:, :-1].clamp(min=0)).logits  # (genes, tokens, vocabulary)
    return torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), batch[:, 1:].flatten(), reduction="sum"
    )


def train(model: LlamaForCausalLM, data: list[torch.Tensor], steps: int, seconds: float) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 4e-3, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    start = time.process_time()
    for step in range(steps):
        if step % len(data) == 0:
            random.shuffle(data)
        optimizer.zero_grad()
        (nats(model, data[step % len(data)]) / BATCH_TOKENS).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if time.process_time() - start > seconds:
            print(f"out of time after {step + 1} of {steps} steps, so another run will differ")
            break
    print(f"trained for {time.process_time() - start:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fasta", nargs="+", help="coding sequences")
    parser.add_argument("-o", "--output", required=True, help="a new folder")
    parser.add_argument("--tokens", choices=["nucleotide", "kmer", "bpe"], default="bpe")
    parser.add_argument("--k", type=int, default=6, help="bases in a k-mer")
    parser.add_argument("--vocabulary", type=int, default=64, help="how many BPE tokens")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--seconds", type=float, default=150, help="stop training after this long")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if os.path.exists(arguments.output):
        parser.error(f"{arguments.output} exists; name a new folder")
    try:
        read = [record.sequence for path in arguments.fasta for record in read_fasta(path)]
    except fstlm.Error as error:
        parser.error(str(error))

    disable_progress_bar()
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)
    random.seed(arguments.seed)
    genes = [gene for gene in dict.fromkeys(read) if set(gene) <= set(BASES)]
    random.shuffle(genes)
    # Held-out genes fit the window whatever the tokens, so that all runs score the same ones.
    held_out = [gene for gene in genes[: len(genes) // 10] if len(gene) + 2 <= POSITIONS]
    training = genes[len(genes) // 10 :]
    if not held_out:
        parser.error(f"too few distinct genes of only {BASES} to hold some out: {len(genes)}")
    print(f"{len(read)} genes: {len(training)} to train on, {len(held_out)} held out")

    if arguments.tokens == "bpe":
        tokenizer = bpe_tokenizer(training, arguments.vocabulary)
    else:
        tokenizer = kmer_tokenizer(arguments.k if arguments.tokens == "kmer" else 1)
    tokenizer.decoder = decoders.ByteLevel()
    config = LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=POSITIONS,
        bos_token_id=BOS,
        eos_token_id=EOS,
    )
    model = LlamaForCausalLM(config)
    print(f"{config.vocab_size:,} tokens, {model.num_parameters():,} parameters")
    train(model, batches(tokenizer, training), arguments.steps, arguments.seconds)
    model.eval().save_pretrained(arguments.output)
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=SPECIAL[BOS], eos_token=SPECIAL[EOS]
    ).save_pretrained(arguments.output)

    scale = math.log(2) * sum(map(len, held_out))
    with torch.inference_mode():
        loss = sum(float(nats(model, batch)) for batch in batches(tokenizer, held_out))
    print(f"held out, the model on its own tokenization: {loss / scale:.3f} bits a base")
    ngram = fstlm.fit_ngram(training, 6, symbols=BASES)
    loss = -sum(map(ngram.logprob, held_out))
    print(f"held out, a 6-gram of bases: {loss / scale:.3f} bits a base")


if __name__ == "__main__":
    main()
