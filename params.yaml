data:
  file: data/sample.csv  # CSV, TSV (also .gz or .zip), xlsx or Parquet; the sample is synthetic
  # When set, url is downloaded and used instead of file. IBM's tutorial data is at
  # https://cf-courses-data.s3.us.cloud-object-storage.appdomain.cloud/IBMDeveloperSkillsNetwork-ML0101EN-SkillsNetwork/labs/Module%203/data/ChurnData.csv
  url: null
  query: null            # SQL to run instead, on the database at $CHURNLAB_DATABASE
  sha256: null           # expected checksum of the data; other content is rejected
  encoding: auto         # or a text encoding, such as utf-8 or cp1250
  decimal: auto          # point or comma: the decimal separator, if 1,234 is ambiguous
  dates: auto            # day-first or month-first: the date order, if 01/02/2024 is ambiguous
  target: churn          # the column of churn labels or end dates
  positive: auto         # the label, or list of labels, that means churn
  id: auto               # the customer id column, or null
  as_of: auto            # the date that the table describes: a quoted date, or a column name
  where: null            # a SQL row filter, such as region = 'North'

history:                 # for an end-date target or a purchase log
  start: null            # the start date column; null infers it
  horizon: null          # the prediction horizon in days; null chooses 30, 90 or 365
  inactive: null         # if set, data.file is a purchase log, and churn is this many days without a purchase
  events: []             # event logs in data/events/

features:
  columns: auto          # or a list of columns, used without screening
  include: []            # columns to use even if screening would exclude them
  exclude: []            # additional columns to exclude
  categorical: []        # numeric columns to treat as categorical
  derived: {}            # columns derived from SQL expressions, such as {per_month: total / months}

split:
  test_size: 0.2
  seed: 4
  stratify: true
  by_date: null          # a date column: the newest rows become the test set

train:
  C: auto                # or the inverse L2 regularisation strength, as in scikit-learn; inf disables the penalty
  solver: newton         # or gd, lbfgs, liblinear, newton-cg, newton-cholesky, sag, saga
  rules: 25              # maximum number of spline and interaction terms; 0 fits a linear model
  prune: null            # significance level for backward elimination of features, such as 0.05
  learning_rate: 0.5     # gd only
  epochs: 2000           # gd only

evaluate:
  threshold: auto        # decision threshold: a number, f1 or profit; auto is profit if campaign is set, else f1

campaign:                # your assumptions; financial figures need the first three values
  contact_cost: null     # the cost of contacting one customer
  save_rate: null        # the share of contacted churners who are retained, from 0 to 1
  customer_value: null   # the value of retaining one customer: a number or a column name
  holdout_seed: 0        # change it to draw a new control group
