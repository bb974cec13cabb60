"""The lane language. A meaning is ordinary Python over symbolic `Value`s; running it once records a `Trace`."""
