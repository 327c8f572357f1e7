"""What the gates do on a text: λ and γ token by token, and what they are worth."""
