"""Single sign-on with OpenID Connect, and the roles that come from a user's groups."""
