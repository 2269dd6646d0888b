"""What a rewrite works with: its declaration, the plan so far, and the marks that it leaves on stages."""
