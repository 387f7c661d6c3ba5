"""Short ways to open a table as a fit or a prediction would."""

from gpuforest.fit.tables import open_table


def learn_schema(X, categorical_features="auto"):
    return open_table(X, categorical_features=categorical_features)[:2]


def encode(schema, X):
    return open_table(X, schema=schema).table
