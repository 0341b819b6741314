"""The paper's layers and losses, as its equations state them. `capsules` exports them."""
