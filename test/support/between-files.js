// A worker runs one test file after another, and keeps the libraries that it has loaded. The project's own modules are
// loaded again for each file, because the helpers among them hold that file's servers.
import { afterAll, vi } from 'vitest'

vi.resetModules()
afterAll(() => void vi.useRealTimers().unstubAllEnvs().restoreAllMocks())
