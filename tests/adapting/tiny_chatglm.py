"""A toy with ChatGLM's habits: its names, states as [position, row, width], no set_input_embeddings."""

import torch
from torch import nn
from transformers import GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast


class ChatGLMConfig(PretrainedConfig):
    model_type = "chatglm"
    num_hidden_layers = 2


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.dense = nn.Linear(width, width, bias=False)

    def forward(self, states):
        earlier = torch.cat([torch.zeros_like(states[:1]), states[:-1]])
        return states + torch.tanh(self.dense(states + earlier / 2)), None


class ChatGLMForConditionalGeneration(PreTrainedModel, GenerationMixin):
    config_class = ChatGLMConfig

    def __init__(self, config):
        super().__init__(config)
        self.first = hasattr(config, "gmask_token_id")
        rows, width = config.vocab_size if self.first else config.padded_vocab_size, config.hidden_size
        body = self.transformer = nn.Module()
        body.layers = nn.ModuleList(Block(width) for _ in range(2))
        if self.first:
            body.word_embeddings, self.lm_head = nn.Embedding(rows, width), nn.Linear(width, rows, bias=False)
        else:
            body.embedding = nn.ModuleDict({"word_embeddings": nn.Embedding(rows, width)})
            body.output_layer = nn.Linear(width, rows, bias=False)
        self.post_init()

    def get_input_embeddings(self):
        return (self.transformer if self.first else self.transformer.embedding).word_embeddings

    def set_input_embeddings(self, value):
        raise NotImplementedError

    def prepare_inputs_for_generation(self, input_ids, **options):
        return {"input_ids": input_ids}

    def forward(
        self, input_ids, position_ids=None, attention_mask=None, labels=None, use_cache=None, return_dict=None
    ):
        if self.first and labels is not None:
            rows, length = input_ids.shape
            assert position_ids.shape == (rows, 2, length) and attention_mask.shape == (
                rows,
                1,
                length,
                length,
            )
        states = self.get_input_embeddings()(input_ids).transpose(0, 1)
        for layer in self.transformer.layers:
            states = layer(states)[0]
        logits = (self.lm_head if self.first else self.transformer.output_layer)(states).transpose(0, 1)
        loss = (
            None
            if labels is None
            else nn.functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])
        )
        return CausalLMOutputWithPast(loss=loss, logits=logits)
