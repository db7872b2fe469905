<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x7" complete_cpuset="0x7" nodeset="0x7" complete_nodeset="0x7">
    <info name="Description" value="One GPU, and a NIC at every distance: the nearer, the slower"/>
    <object type="Package" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3">
      <object type="Group" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
        <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
        <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
        <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[20-21]">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[21-21]" pci_busid="0000:20:00.0">
            <object type="PCIDev" pci_busid="0000:21:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="8">
              <object type="OSDev" name="mlx5_4" osdev_type="3"/>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[30-3d]">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[31-31]" pci_busid="0000:30:00.0">
            <object type="PCIDev" pci_busid="0000:31:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="4">
              <object type="OSDev" name="mlx5_3" osdev_type="3"/>
            </object>
          </object>
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[32-3d]" pci_busid="0000:30:01.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[33-3d]" pci_busid="0000:32:00.0">
              <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[34-38]" pci_busid="0000:33:00.0">
                <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[35-38]" pci_busid="0000:34:00.0">
                  <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[36-38]" pci_busid="0000:35:00.0">
                    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[37-38]" pci_busid="0000:36:00.0">
                      <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[38-38]" pci_busid="0000:37:00.0">
                        <object type="PCIDev" pci_busid="0000:38:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="2">
                          <object type="OSDev" name="mlx5_2" osdev_type="3"/>
                        </object>
                      </object>
                    </object>
                  </object>
                </object>
              </object>
              <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[39-39]" pci_busid="0000:33:01.0">
                <object type="PCIDev" pci_busid="0000:39:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="1">
                  <object type="OSDev" name="mlx5_1" osdev_type="3"/>
                </object>
              </object>
              <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[3a-3d]" pci_busid="0000:33:02.0">
                <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[3b-3d]" pci_busid="0000:3a:00.0">
                  <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[3c-3c]" pci_busid="0000:3b:00.0">
                    <object type="PCIDev" pci_busid="0000:3c:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
                  </object>
                  <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[3d-3d]" pci_busid="0000:3b:01.0">
                    <object type="PCIDev" pci_busid="0000:3d:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="0.5">
                      <object type="OSDev" name="mlx5_0" osdev_type="3"/>
                    </object>
                  </object>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Group" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
        <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
        <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
        <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-11]">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[11-11]" pci_busid="0000:10:00.0">
            <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="mlx5_5" osdev_type="3"/>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x4" complete_nodeset="0x4">
      <object type="NUMANode" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x4" complete_nodeset="0x4"/>
      <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x4" complete_nodeset="0x4"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[00-01]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[01-01]" pci_busid="0000:00:00.0">
          <object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="32">
            <object type="OSDev" name="mlx5_6" osdev_type="3"/>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
