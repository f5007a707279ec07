# LNOP-S with another number of tokens, for the scaling study.
extends: lnop-s-paper
name: lnop-tokens-16-paper
model: {tokens: 16}
---
# LNOP-S with another number of tokens, for the scaling study.
extends: lnop-s-paper
name: lnop-tokens-32-paper
model: {tokens: 32}
---
# LNOP-S with another number of tokens, for the scaling study.
extends: lnop-s-paper
name: lnop-tokens-128-paper
model: {tokens: 128}
---
# LNOP-S with another number of tokens, for the scaling study.
extends: lnop-s-paper
name: lnop-tokens-256-paper
model: {tokens: 256}
---
# LNOP-S with tokens of another width, for the scaling study.
extends: lnop-s-paper
name: lnop-width-32-paper
model: {width: 32}
---
# LNOP-S with tokens of another width, for the scaling study.
extends: lnop-s-paper
name: lnop-width-64-paper
model: {width: 64}
---
# LNOP-S with tokens of another width, for the scaling study.
extends: lnop-s-paper
name: lnop-width-192-paper
model: {width: 192}
---
# LNOP-S with tokens of another width, for the scaling study.
extends: lnop-s-paper
name: lnop-width-256-paper
model: {width: 256}
