# A shared module: it takes its providers from the stack that calls it.

# terraform_data is built into the engine. Put real resources in its place.
resource "terraform_data" "this" {
  input = var.name
}
