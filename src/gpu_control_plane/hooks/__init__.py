"""The module's hooks for addon-operator. Deckhouse runs them with nothing but Python itself."""
