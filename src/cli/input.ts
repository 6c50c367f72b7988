import type { Input } from '../check/files/open.js'
import { MAX_STDIN_BYTES } from '../check/files/repository.js'
import { usageError } from './usage.js'

/** `-` among the paths stands for standard input. */
export async function inputFrom(paths: string[]): Promise<Input> {
  return { paths: paths.filter((path) => path !== '-'), stdin: paths.includes('-') ? await readStdin() : undefined }
}

async function readStdin(): Promise<Uint8Array> {
  if (process.stdin.isTTY) throw usageError('"-" reads a pipe, as in: helm template ./chart | lameduck check -')
  const chunks: Buffer[] = []
  let size = 0
  for await (const chunk of process.stdin) {
    chunks.push(chunk)
    size += chunk.length
    if (size > MAX_STDIN_BYTES) {
      throw usageError(
        `Standard input is larger than ${MAX_STDIN_BYTES / 2 ** 20} MiB. Check one chart or namespace at a time.`,
      )
    }
  }
  if (size === 0) throw usageError('Standard input is empty. Did the command before the pipe fail?')
  return Buffer.concat(chunks)
}
