# A root module: providers are configured here. orch supplies the backend.

# terraform_data is built into the engine. Put real resources in its place.
resource "terraform_data" "this" {
  input = var.name
}
