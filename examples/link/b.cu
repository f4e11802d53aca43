__device__ float to_fahrenheit(float celsius) { return celsius * 1.8f + 32.0f; }
