import { Button, Select } from "../shared/controls";
import { call, pathOf } from "./api";
import { attempt, Choice, confirm, FormDialog, Input, open, useDraft } from "./forms";
import { ROLES, type Workspace } from "./types";
import { type Columns, capitalised, Heading, named, PagedTable } from "./widgets";

interface Member {
  user: string;
  role: string;
  group_role?: string;
}

const ABOUT =
  "Viewers open the workspace's dashboards. Developers also create their own. Owners manage everything, private instances too.";

export function MembersPage({ workspace }: { workspace: Workspace }) {
  const path = pathOf("workspaces", workspace.name, "members");
  const isOwner = workspace.role === "owner";
  const remove = (user: string) =>
    confirm("Remove", user, "Their instances stop, and their share links stop working.", () =>
      call("DELETE", `${path}/${pathOf(user)}`),
    );
  const setRole = (user: string, role: string) =>
    attempt(`Could not change the role of ${user}`, call("PUT", `${path}/${pathOf(user)}`, { role }));
  const managing: Columns<Member> = {
    Role: ({ user, role }) => (
      <Select label={`Role of ${user}`} value={role} choices={named(ROLES)} onChange={(next) => setRole(user, next)} />
    ),
    Actions: ({ user, group_role }) =>
      group_role ? (
        <span class="muted">{capitalised(group_role)} through a group</span>
      ) : (
        <Button kind="quiet" onClick={() => remove(user)}>
          Remove
        </Button>
      ),
  };
  return (
    <>
      <Heading title="Members" about={ABOUT}>
        {isOwner && (
          <Button kind="primary" onClick={() => open(<MemberDialog path={path} />)}>
            Add member
          </Button>
        )}
      </Heading>
      <PagedTable<Member>
        path={path}
        empty="There are no members."
        keyOf={({ user }) => user}
        columns={{ User: ({ user }) => user, Role: ({ role }) => capitalised(role), ...(isOwner ? managing : {}) }}
      />
    </>
  );
}

function MemberDialog({ path }: { path: string }) {
  const [{ user, role }, bind] = useDraft({ user: "", role: "developer" });
  const add = () => call("PUT", `${path}/${pathOf(user.trim().toLowerCase())}`, { role });
  return (
    <FormDialog title="Add member" action="Add" onSubmit={add}>
      <Input
        label="User name"
        hint="They need an account: from an admin, or from a first single sign-on."
        required
        autofocus
        {...bind("user")}
      />
      <Choice label="Role" choices={named(ROLES)} {...bind("role")} />
    </FormDialog>
  );
}
