import type { Input } from '../check/files/open.js'
import { LARGEST_STDIN } from '../check/files/repository.js'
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
    if (size > LARGEST_STDIN) {
      throw usageError(
        `Standard input is larger than ${LARGEST_STDIN / 2 ** 20} MiB. Check one chart or namespace at a time.`,
      )
    }
  }
  if (size === 0) throw usageError('Standard input is empty. Did the command before the pipe fail?')
  return Buffer.concat(chunks)
}
