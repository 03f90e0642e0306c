# @package _global_
default_model: paper
