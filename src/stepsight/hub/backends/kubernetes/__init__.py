"""Boards as pods. A region is a cluster, and a workspace a namespace in each."""
