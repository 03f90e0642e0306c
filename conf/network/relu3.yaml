name: relu3
