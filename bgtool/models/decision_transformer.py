"""A stock Decision Transformer (Chen et al. 2021): nothing in it knows of branches."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Context(NamedTuple):
    """B windows of K steps. A short window is padded on the right, where causal attention never looks."""

    returns: Tensor  # (B, K): scaled return-to-go
    states: Tensor  # (B, K, S): normalised
    actions: Tensor  # (B, K, A): scaled to [-1, 1]
    timesteps: Tensor  # (B, K) int64


class CausalBlock(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        rate = self.dropout if self.training else 0.0
        query, key, value = (
            self.qkv(self.attention_norm(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        attended = F.scaled_dot_product_attention(query, key, value, dropout_p=rate, is_causal=True)
        tokens = tokens + F.dropout(self.mix(attended.transpose(1, 2).flatten(2)), rate)
        return tokens + F.dropout(self.down(F.relu(self.up(self.mlp_norm(tokens)))), rate)


class DecisionTransformer(nn.Module):
    def __init__(
        self, state_size: int, action_size: int, max_timestep: int, width: int, depth: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        self.width, self.heads, self.dropout = width, heads, dropout
        self.embed_timestep = nn.Embedding(max_timestep, width)
        self.embed_return = nn.Linear(1, width)
        self.embed_state = nn.Linear(state_size, width)
        self.embed_action = nn.Linear(action_size, width)
        self.embed_norm = nn.LayerNorm(width)
        self.blocks = nn.ModuleList(CausalBlock(width, heads, dropout) for _ in range(depth))
        self.head_norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, action_size)
        for module in self.modules():  # GPT-2's initialisation
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, context: Context) -> Tensor:
        """The action predicted at each step's state token: (B, K, A)."""
        returns, states, actions, timesteps = context
        triples = [self.embed_return(returns[..., None]), self.embed_state(states), self.embed_action(actions)]
        tokens = (torch.stack(triples, 2) + self.embed_timestep(timesteps)[:, :, None]).flatten(1, 2)
        tokens = F.dropout(self.embed_norm(tokens), self.dropout, self.training)
        for block in self.blocks:
            tokens = block(tokens)
        return self.head(self.head_norm(tokens[:, 1::3])).tanh()

    def loss(self, context: Context, mask: Tensor) -> Tensor:
        """Eq. 1, averaged over the steps that the bool `mask` (B, K) marks as real."""
        errors = (self(context) - context.actions).square().mean(-1)
        return (errors * mask).sum() / mask.sum()

    def act(self, context: Context) -> Tensor:
        """The action for the last step, (B, A); that step's entry in `context.actions` has no effect."""
        return self(context)[:, -1]
