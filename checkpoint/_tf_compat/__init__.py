"""The stand-ins for TensorFlow's classes that `tf_compat` hands out."""
