name: sa_sgld
