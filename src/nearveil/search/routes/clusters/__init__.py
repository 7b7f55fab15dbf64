"""The default route: the client probes the clusters that suit its query."""
