/* The network that the cuDLA double runs, which maps one layout to another.
 *
 * Element (n, c, y, x) of output j is j plus that element of input j modulo the input count, with
 * each index wrapped to the input's shape. The padding of outputs is filled with junk.
 */
#include <math.h>

typedef struct {
  char name[81];
  uint64_t size, n, c, h, w;
  uint8_t format, type, category, pixel_format, pixel_mapping;
  uint32_t stride[8];
} Descriptor;
_Static_assert(sizeof(Descriptor) == 168, "the size in cudla.h");

enum { HALF = 2, IMAGE = 0, PLANAR = 3 };

static size_t element_bytes(const Descriptor *tensor) { return tensor->type == HALF ? 2 : 1; }

/* The formulas of TensorRT's documentation, for element `index` counted in NCHW order of `shape`. */
static size_t offset_of(const Descriptor *tensor, const Descriptor *shape, uint64_t index) {
  uint64_t x = index % shape->w % tensor->w;
  uint64_t y = index / shape->w % shape->h % tensor->h;
  uint64_t c = index / shape->w / shape->h % shape->c % tensor->c;
  uint64_t n = index / shape->w / shape->h / shape->c % tensor->n;
  size_t bytes = element_bytes(tensor), lanes = 32 / bytes;
  size_t row = n * (tensor->size / tensor->n) + y * tensor->stride[1];
  if (tensor->category == PLANAR) return row + c * tensor->stride[2] + x * bytes;
  if (tensor->category == IMAGE) return row + (x * (tensor->c == 1 ? 1 : 4) + c) * bytes;
  return row + c / lanes * tensor->stride[2] + x * 32 + c % lanes * bytes;
}

static uint64_t elements(const Descriptor *tensor) {
  return tensor->n * tensor->c * tensor->h * tensor->w;
}

static int padding_is_zero(const Descriptor *tensor, const char *data) {
  char *padding = memcpy(malloc(tensor->size), data, tensor->size), seen = 0;
  for (uint64_t index = 0; index < elements(tensor); index++)
    memset(padding + offset_of(tensor, tensor, index), 0, element_bytes(tensor));
  for (size_t at = 0; at < tensor->size; at++) seen |= padding[at];
  free(padding);
  return !seen;
}

static void compute(const Descriptor *input, const char *from, const Descriptor *output, char *to,
                    int added) {
  memset(to, JUNK, output->size);
  for (uint64_t index = 0; index < elements(output); index++) {
    const void *source = from + offset_of(input, output, index);
    void *target = to + offset_of(output, output, index);
    float value = added + (input->type == HALF ? (float)*(_Float16 *)source : *(int8_t *)source);
    if (output->type == HALF) *(_Float16 *)target = value;
    else *(int8_t *)target = fmaxf(-128, fminf(127, rintf(value)));
  }
}
