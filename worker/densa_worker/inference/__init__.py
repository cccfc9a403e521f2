"""The network, and the job that runs it on images and studies."""
